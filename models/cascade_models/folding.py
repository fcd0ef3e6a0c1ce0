"""Networks that train with batch normalisation ship without it."""

from typing import Any

import numpy as np

from cascade_core.interpreter import Array


def fold_into(kernel: Array, norm: Any) -> tuple[Array, Array]:
    """Return the kernel and bias that equal a layer with no bias, followed by a normalisation with no scale."""
    offset, mean, variance = norm.get_weights()
    scale = 1 / np.sqrt(variance + norm.epsilon)
    # A depthwise kernel has its channels on the axis before the last.
    return kernel * scale.reshape(-1, kernel.shape[-1]), offset - mean * scale
