"""A device's speed, as `cascade profile` saves it and `cascade build` reads it."""

import platform
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, PositiveFloat, ValidationError

from cascade_core.bundle import Bundle, model_digest
from cascade_core.errors import InputError
from cascade_core.files import read_text
from cascade_core.interpreter import Model
from cascade_core.runner import Runner
from cascade_models.timing import steady_seconds


class Profile(BaseModel):
    version: Literal[1] = 1
    machine: str
    model: str  # its digest
    seconds: PositiveFloat  # for the whole model


def profile(path: Path, threads: int, delegate: str | None, duration: float) -> Profile:
    """Time a `.tflite`. A bundle's time is that of its device stages, scaled up by their multiply-adds."""
    if path.suffix.lower() == ".tflite" and path.is_file():
        content = path.read_bytes()
        model = Model(content, threads, delegate)
        inputs = model.blank_inputs()
        digest, seconds = model_digest(content), steady_seconds(lambda: model(inputs), duration)
    else:
        bundle = Bundle.open(path)
        runner, spec = Runner(bundle, 0, threads, delegate), bundle.manifest.input.tensor
        sample = np.zeros(spec.shape, spec.dtype)
        seconds = steady_seconds(lambda: runner.trace(sample), duration) / max(bundle.manifest.device_share, 1e-3)
        digest = bundle.manifest.source
    return Profile(machine=platform.machine(), model=digest, seconds=seconds)


def read_profile(path: Path) -> Profile:
    try:
        return Profile.model_validate_json(read_text(path))
    except ValidationError:
        raise InputError(f"{path} is not a device profile; write one with `cascade profile` on the device") from None
