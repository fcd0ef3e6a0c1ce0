"""What the tuning samples say of each exit and codec level.

A few hundred samples hold only a handful of disagreements at a budget of 1%, too few to choose by. So each guess
gets a smooth risk instead: the chance that it disagrees, from a model fitted to all the guesses of its kind.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, logit

from cascade_core.interpreter import Array
from cascade_models.timing import Prices, Timing
from cascade_models.trial import Trial, request_bytes

_ASKED = 320  # samples that go through each codec level: those that the device is least sure of
_ENOUGH_ERRORS = 20


@dataclass(frozen=True)
class Exits:
    """The exits on one side of the first cut, in order."""

    confidence: Array  # (samples, exits)
    risk: Array  # (samples, exits)
    cost: Array  # (exits,), from the start of that side

    def without(self, number: int, saving: float) -> Self:
        cost = self.cost - saving * (np.arange(len(self.cost)) > number)
        confidence, risk = (np.delete(table, number, axis=1) for table in (self.confidence, self.risk))
        return replace(self, confidence=confidence, risk=risk, cost=np.delete(cost, number))


@dataclass(frozen=True)
class Remote:
    level: int
    bytes: Array  # of the payload, for each sample
    request_cost: Array
    exits: Exits


@dataclass(frozen=True)
class Evidence:
    device: Exits
    device_cost: float  # of all its stages
    remotes: tuple[Remote, ...]  # the exact level first, if it may be used

    def without(self, number: int, saving: float) -> Self:
        """Leave out an exit, whose own work cost `saving`."""
        own = len(self.device.cost)
        if number < own:
            return replace(self, device=self.device.without(number, saving), device_cost=self.device_cost - saving)
        return replace(
            self, remotes=tuple(replace(r, exits=r.exits.without(number - own, saving)) for r in self.remotes)
        )


def gather(trial: Trial, timing: Timing, prices: Prices) -> Evidence:
    own, cuts = trial.device_exits, trial.bundle.manifest.cuts
    everyone = np.arange(len(trial.truth))
    costs = timing.exits[own:] * prices.worker_second
    if len(cuts) > 1:  # the cloudlet pays for its own request
        onward = cuts[1].levels[cuts[1].level].bytes * prices.byte + prices.request
        costs[trial.bundle.exits_before(2) - own :] += onward
    unsure = np.argsort(trial.exact["confidence"][:, own - 1], kind="stable")[:_ASKED]
    remotes = []
    for level in range(len(cuts[0].levels) if cuts else 0):
        rows = unsure if level else unsure[:16]
        replies = trial.replies(level, rows)
        sizes = np.where(replies.known, replies.bytes, replies.bytes[rows].mean())
        exits = _exits(replies.guesses, trial.truth, rows if level else everyone, costs)
        remotes.append(
            Remote(level, sizes, prices.of_request(timing, level, request_bytes(sizes, trial.bundle)), exits)
        )
    device = _exits(trial.exact[:, :own], trial.truth, everyone, timing.exits[:own] * prices.device_second)
    return Evidence(device, timing.device * prices.device_second, tuple(remotes))


def _exits(guesses: Array, truth: Array, rows: Array, cost: Array) -> Exits:
    risks = [risk(column, column["index"] != truth, rows) for column in guesses.T]
    return Exits(guesses["confidence"], np.column_stack(risks), cost)


def risk(guesses: Array, wrong: Array, rows: Array) -> Array:
    """Return the chance that each guess disagrees with the full model, as learnt from `rows`."""
    if wrong[rows].sum() >= _ENOUGH_ERRORS:
        odds = logit(guesses["confidence"].clip(1e-6, 1 - 1e-7))
        return _logistic(np.column_stack([np.ones(len(odds)), odds]), wrong, rows)
    # With few errors, the margins still show how far the guesses stray from the full model's.
    close = guesses[rows[np.argsort(guesses["margin"][rows])[: max(8, len(rows) // 3)]]]
    strays = close["lead"] - close["margin"]
    spread = np.abs(strays - strays.mean()).mean() / (2 * np.log(2))  # the scale of a logistic distribution
    chances: Array = expit(-(guesses["margin"] + strays.mean()) / spread) if spread > 1e-4 else wrong.astype(float)
    return chances


def _logistic(features: Array, wrong: Array, rows: Array) -> Array:
    x, y, weights = features[rows], wrong[rows], np.zeros(features.shape[1])
    for _ in range(25):  # Newton's method, with a slight ridge
        chance = expit(x @ weights)
        curvature = (x.T * (chance * (1 - chance))) @ x + 0.1 * np.eye(len(weights))
        weights -= np.linalg.solve(curvature, x.T @ (chance - y) + 0.1 * weights)
    chances: Array = expit(features @ weights)
    return chances
