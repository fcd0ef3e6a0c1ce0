"""Estimates with 95% confidence intervals."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, stats

from cascade_core.interpreter import Array

_Z = 1.959964


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Mean:
    """A mean, and half the width of its interval."""

    value: float
    margin: float

    @classmethod
    def of(cls, values: ArrayLike) -> Self:
        """Student's interval. It takes at least two values."""
        array = np.asarray(values, float)
        return cls(float(array.mean()), float(stats.t.ppf(0.975, len(array) - 1) * stats.sem(array)))

    def over(self, other: "Mean") -> "Mean":
        """The ratio of two independent means."""
        ratio = self.value / other.value
        return Mean(ratio, ratio * float(np.hypot(self.margin / self.value, other.margin / other.value)))


def mixture(strata: list[tuple[float, Mean]]) -> Mean:
    """Return the mean over independent strata, given each one's share and mean."""
    margin = np.linalg.norm([share * mean.margin for share, mean in strata])
    return Mean(sum(share * mean.value for share, mean in strata), float(margin))


def added_error(wrong: Array, base_wrong: Array) -> Interval:
    """Return how much more often one classifier errs than another on the same samples.

    This is Tango's score interval, which stays wide enough when the two differ on few samples or none.
    """
    count, worse, better = len(wrong), int((wrong & ~base_wrong).sum()), int((base_wrong & ~wrong).sum())

    def score(difference: float, target: float) -> float:
        linear = (2 * count - worse + better) * difference - worse - better
        root = np.sqrt(max(0.0, linear**2 + 8 * count * better * difference * (1 - difference)))
        variance = count * ((root - linear) / (2 * count) + difference * (1 - difference))
        return float((worse - better - count * difference) / np.sqrt(max(variance, 1e-18)) - target)

    value = (worse - better) / count
    low = optimize.brentq(score, -1, value, args=(_Z,)) if value > -1 else -1.0
    high = optimize.brentq(score, value, 1, args=(-_Z,)) if value < 1 else 1.0
    return Interval(value, low, high)
