"""Classifies frames on a device, and asks a worker when unsure."""

from cascade_broker.reports import Result
from cascade_device.device import Device
from cascade_device.pending import Pending

__all__ = ["Device", "Pending", "Result"]
