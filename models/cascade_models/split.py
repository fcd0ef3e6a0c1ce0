"""Deals samples into three parts, so that what is fitted on one and chosen on another is certified on the third."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from cascade_core.errors import InputError
from cascade_core.interpreter import Array
from cascade_models.dataset import Samples

FEWEST = 10
MOST_CERTIFYING = 0.5  # of the samples
_ALLOWED_ERRORS = 20  # the budget times the certifying samples; with fewer, the bound wastes most of the budget
# Distances, as shares of the usual one between two samples, under which a sample adds nothing new.
_NEXT_FRAME, _SAME_IMAGE, _SAME_ARRAY = 0.3, 0.1, 0.003
_RUN = 16  # frames of a video that stay together


@dataclass(frozen=True)
class Parts:
    """Each part is in random order."""

    fit: Samples
    tune: Samples
    certify: Samples
    duplicates: int = field(default=0, kw_only=True)

    def __str__(self) -> str:
        left_out = f"; near-duplicates left out: {self.duplicates:,}" * bool(self.duplicates)
        return f"{len(self.fit):,} to fit, {len(self.tune):,} to tune, {len(self.certify):,} to certify{left_out}"


def split(samples: Samples, budget: float) -> Parts:
    kept = distinct(samples)
    count = len(kept)
    if count < FEWEST:
        raise InputError(f"only {count} of the samples differ from one another; give at least {FEWEST}, or thousands")
    rng = np.random.default_rng(0)
    # In a video, what is left of neighbouring frames is still alike.
    run = max(1, min(_RUN, count // 50)) if count < 0.8 * len(samples) else 1
    dealt = kept[np.argsort(rng.permutation(count)[np.arange(count) // run], kind="stable")]
    certifying = int(np.clip(_ALLOWED_ERRORS / max(budget, 1e-9), count / 4, count * MOST_CERTIFYING))
    tuning = int(np.clip(count * 0.11, 2, 3000))
    certify, tune, fit = (samples.take(rng.permutation(p)) for p in np.split(dealt, [certifying, certifying + tuning]))
    return Parts(fit, tune, certify, duplicates=len(samples) - count)


def distinct(samples: Samples) -> Array:
    """Return the positions of the samples that are neither much like the one before nor a copy of any earlier."""
    points = np.stack([_thumbnail(sample, samples.spec.is_image) for sample in samples])
    if not samples.spec.is_image:
        points /= points.std(axis=0) + 1e-12  # features may have any units
    points -= points.mean(axis=0)
    points /= np.sqrt(2 * points.var(axis=0).sum()) + 1e-12

    moved = [0]
    for index in range(1, len(points)):
        if np.linalg.norm(points[index] - points[moved[-1]]) > _NEXT_FRAME:
            moved.append(index)
    points = points[moved]

    radius = _SAME_IMAGE if samples.spec.is_image else _SAME_ARRAY
    squares, is_new = (points**2).sum(axis=1), np.ones(len(points), bool)
    for start in range(0, len(points), 256):
        end = min(start + 256, len(points))
        near = squares[start:end, None] + squares[:end] - 2 * points[start:end] @ points[:end].T < radius**2
        near[np.arange(end - start), np.arange(start, end)] = True
        is_new[start:end] = near.argmax(axis=1) == np.arange(start, end)
    return np.array(moved)[is_new]


def _thumbnail(sample: Array, is_image: bool) -> Array:
    if is_image:
        image = Image.fromarray(sample[:, :, 0] if sample.shape[2] == 1 else sample)
        side = 8 if sample.shape[2] > 1 else 14
        return np.asarray(image.resize((side, side), Image.Resampling.BOX), np.float32).ravel()
    return sample.ravel()[:: -(-sample.size // 192)].astype(np.float32)
