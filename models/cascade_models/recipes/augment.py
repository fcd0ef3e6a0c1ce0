"""Random variations of whole batches of images, cheap enough to draw afresh for every step."""

import numpy as np

from cascade_models.recipes.datasets import Floats

_KNOTS = 5  # The elastic field is smooth, so a few random knots a side describe it.


def deform(images: Floats, rng: np.random.Generator) -> Floats:
    """Rotate, stretch, shift and elastically bend one-channel images, as a hand might."""
    count, size = images.shape[:2]
    axis = np.arange(size, dtype=np.float32)
    centred = axis - (size - 1) / 2
    knots = np.linspace(0, size - 1, _KNOTS)
    spread = np.exp(-0.5 * ((axis[:, None] - knots) / (size / 6)) ** 2)
    spread = (spread / np.linalg.norm(spread, axis=1, keepdims=True)).astype(np.float32)

    def uniform(limit: float, *shape: int) -> Floats:
        return rng.uniform(-limit, limit, (*shape, count, 1, 1)).astype(np.float32)

    bend = spread @ rng.standard_normal((2, count, _KNOTS, _KNOTS), np.float32) @ spread.T
    angle, stretch, shift = uniform(0.2), 1 + uniform(0.12, 2), uniform(1.2, 2)
    down, across = centred[:, None] * stretch[0], centred * stretch[1]
    turned = np.stack([np.cos(angle) * down - np.sin(angle) * across, np.sin(angle) * down + np.cos(angle) * across])
    # One blank pixel all round stands for everything outside the image.
    source = np.clip(turned + bend + shift + (size + 1) / 2, 0, size + 0.999)
    corner = source.astype(np.int32)
    row_part, column_part = source - corner.astype(np.float32)
    side = size + 2
    flat = np.pad(images[..., 0], ((0, 0), (1, 1), (1, 1))).ravel()
    at = (np.arange(count)[:, None, None] * side + corner[0]) * side + corner[1]
    top = flat[at] * (1 - column_part) + flat[at + 1] * column_part
    bottom = flat[at + side] * (1 - column_part) + flat[at + side + 1] * column_part
    return np.asarray(top * (1 - row_part) + bottom * row_part, np.float32)[..., None]


def mirror_and_shift(images: Floats, rng: np.random.Generator, reach: int = 2) -> Floats:
    """Mirror half of the images, and move each by up to `reach` pixels."""
    count, size = images.shape[:2]
    padded = np.pad(images, ((0, 0), (reach, reach), (reach, reach), (0, 0)), mode="reflect")
    moved = np.empty_like(images)
    for index, (row, column, mirror) in enumerate(rng.integers(0, [2 * reach + 1] * 2 + [2], (count, 3))):
        window = padded[index, row : row + size, column : column + size]
        moved[index] = window[:, ::-1] if mirror else window
    return moved
