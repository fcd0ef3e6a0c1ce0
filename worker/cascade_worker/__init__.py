"""Serves the later stages of bundles, as the cloud or as a cloudlet."""

from cascade_worker.worker import Worker

__all__ = ["Worker"]
