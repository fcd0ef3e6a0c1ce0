"""Finite-sample bounds, at 95% confidence."""

from math import ceil, log

import numpy as np
from scipy import stats

DOUBT = 0.05
_NUISANCE_DOUBT = 0.001


def upper_bound(errors: int, count: int) -> float:
    """The highest rate that so few errors do not rule out (Clopper and Pearson)."""
    return float(stats.beta.isf(DOUBT, errors + 1, count - errors)) if errors < count else 1.0


def passing_rate(budget: float, count: int) -> float:
    """The highest share of errors among `count` samples that still certifies the budget."""
    return max(0.0, float(stats.binom.ppf(DOUBT, count, budget)) - 1) / count


def fewest_samples(budget: float) -> int:
    """How many samples, none of them wrong, it takes to certify the budget."""
    return ceil(log(DOUBT) / log(1 - budget))


def loss_is_within(budget: float, lost: int, gained: int, count: int) -> bool:
    """Test whether the accuracy loss is under the budget, from the samples that only one of two models got right.

    The test is exact and unconditional: the p-value is the worst over all plausible rates at which the two models
    differ (Berger and Boos).
    """
    differ, allowed = lost + gained, count * budget
    rates = stats.binomtest(differ, count).proportion_ci(1 - _NUISANCE_DOUBT)
    if rates.high < budget:
        return True
    score = (lost - gained - allowed) / np.sqrt(max(differ, allowed, 1))
    rate = np.linspace(max(rates.low, budget, 1e-9), rates.high, 60)[:, None]
    differing = np.arange(int(stats.binom.isf(1e-9, count, rates.high)) + 1)
    most_lost = np.floor((score * np.sqrt(np.maximum(differing, max(allowed, 1))) + allowed + differing) / 2 + 1e-9)
    as_low = stats.binom.cdf(most_lost, differing, np.minimum(1, (rate + budget) / (2 * rate)))
    return bool((stats.binom.pmf(differing, count, rate) * as_low).sum(axis=1).max() + _NUISANCE_DOUBT <= DOUBT)
