"""Orthogonalised steps for convolutions (Jordan et al.'s Muon), which need far fewer epochs than plain ones."""

from typing import Any

from cascade_models.framework import tf

_MOMENTUM = 0.8
_RATE = 0.05  # the largest step, relative to the kernel's own norm


def step_kernel(kernel: Any, velocity: Any, gradient: Any, pace: Any) -> None:
    """`pace` is from 0 to 1. The kernel keeps one norm, so a batch normalisation must follow it."""
    direction = gradient + _MOMENTUM * velocity.assign(_MOMENTUM * velocity + gradient)
    moved = kernel - pace * _RATE * _orthogonalised(direction)
    kernel.assign(moved * (kernel.shape[-1] ** 0.5 / tf.norm(moved)))


def _orthogonalised(kernel: Any) -> Any:
    """Bring the singular values of the filter matrix near 1, by Newton-Schulz iteration."""
    matrix = tf.reshape(kernel, (-1, kernel.shape[-1]))
    matrix /= tf.norm(matrix) + 1e-12
    for _ in range(5):
        gram = tf.matmul(matrix, matrix, transpose_a=True)
        matrix = 3.4445 * matrix + matrix @ (2.0315 * gram @ gram - 4.7750 * gram)
    return tf.reshape(matrix, kernel.shape)
