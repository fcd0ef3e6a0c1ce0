"""Where frames come from: files, cameras and watched folders, behind one `open_source`."""

from cascade_device.sources.opening import SOURCE_HELP, open_source
from cascade_device.sources.source import Frame, Source

__all__ = ["SOURCE_HELP", "Frame", "Source", "open_source"]
