"""Turns what the user typed after `--source` into a `Source`."""

import math
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

from cascade_core.errors import InputError
from cascade_device.sources import stored
from cascade_device.sources.camera import Camera, Pictures
from cascade_device.sources.picamera import pi_camera
from cascade_device.sources.source import Source
from cascade_device.sources.watched import WatchedFolder

SOURCE_HELP = "an image, a folder, an .npz, a video, watch:FOLDER, usb:0, /dev/video0, picamera, rtsp://… or http://…"
CAMERA_FPS = 1.0

Kind = Literal["picamera", "usb", "network", "watch", "video", "stored"]
_KINDS: dict[Kind, str] = {
    "picamera": r"picamera2?(?::([0-9]+))?",
    "usb": r"(?:usb(?::|$)|(?=/dev/(?:video|v4l/)))(.*)",
    "network": r"((?:rtsps?|https?)://.+)",
    "watch": r"watch:(.+)",
    "video": r"(.+\.(?:mp4|m4v|mov|mkv|webm|avi|mpe?g|ts|h26[45]|mjpe?g|wmv|flv|3gp))",
}


def _parse(spec: str) -> tuple[Kind, str]:
    """The kind of source, and its number, address or path. It looks at no file."""
    for kind, pattern in _KINDS.items():
        if match := re.fullmatch(pattern, spec, re.IGNORECASE):
            return kind, match[1] or "0"
    if "://" in spec:
        raise InputError(f"cannot read frames over {spec.partition('://')[0]}://; give {SOURCE_HELP}")
    return "stored", spec


def needs_ffmpeg(spec: str) -> bool:
    """Whether the source needs the `camera` extra."""
    return _parse(spec)[0] in ("usb", "network", "video")


def check_for_service(spec: str) -> None:
    """Refuse a source that a service on another machine could never open, such as a misspelt `picamera`."""
    kind, place = _parse(spec)
    if kind in ("watch", "video", "stored") and not place.startswith("/"):
        raise InputError(f"the source {spec!r} is neither a camera nor a full path on the device; give {SOURCE_HELP}")


def open_source(spec: str | Path, fps: float | None = None, loop: bool = False) -> Source:
    """Open one of the sources in `SOURCE_HELP`, to be used in a `with` statement.

    `fps` is frames a second. Without it, a camera gives one a second, and files give every frame as fast as it is
    taken. `loop` repeats stored frames for ever. A camera that is absent is no error: see `Source.problem`.
    """
    if fps is not None and not 0 < fps < math.inf:
        raise InputError(f"the frame rate must be above 0, not {fps}; give frames a second, such as 0.5 or 10")
    kind, place = _parse(str(spec))
    if kind in ("picamera", "usb", "network"):
        return Source(_camera(kind, place), fps or CAMERA_FPS)
    path = Path(place).expanduser()
    if not place or not path.exists():
        raise InputError(f"the source {place!r} does not exist; give {SOURCE_HELP}")
    if kind == "watch":
        if not path.is_dir():
            raise InputError(f"cannot watch {path}, which is a file; give its folder")
        return Source(WatchedFolder(path, newest_only=fps is not None), fps)
    read: Callable[[Path], stored.Frames]
    if path.is_dir():
        read = stored.image_folder
    elif kind == "video":
        from cascade_device.sources.video import video_file

        read = partial(video_file, fps=fps)
    else:
        read = stored.npz_rows if path.suffix.lower() == ".npz" else stored.image_file
    return Source(stored.Stored(partial(read, path), loop), fps)


def _camera(kind: Kind, place: str) -> Camera:
    if kind == "picamera":
        return Camera(f"picamera:{place}", partial(pi_camera, int(place)))
    # FFmpeg is optional and large, so it is loaded only for the sources that need it.
    from cascade_device.sources import video

    if kind == "usb":
        return Camera(f"usb:{place}", partial(video.usb_camera, place))
    # Cameras take passwords before the host, in the path and in the query, so the name keeps the host alone.
    scheme, _, rest = place.partition("://")
    read: Callable[[], Pictures] = partial(video.network_camera, place)
    return Camera(f"{scheme}://{re.split('[/?#]', rest.rpartition('@')[2])[0]}", read)
