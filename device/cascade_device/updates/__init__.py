"""Follows rollouts on a device. See docs/rollouts.md."""

from cascade_device.updates.updates import Updates

__all__ = ["Updates"]
