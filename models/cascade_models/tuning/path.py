"""Thresholds and attempts that minimise cost + penalty × risk. Lowering the penalty traces the whole trade-off."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from cascade_core.interpreter import Array
from cascade_core.manifest import Attempt, OperatingPoint
from cascade_core.runner import answers
from cascade_models.tuning.evidence import Evidence, Exits

MOST_ATTEMPTS = 3
THRESHOLDS = np.unique([0.0, *expit(np.arange(-7, 13.5, 0.05)).round(6), 1.0])
_PENALTIES = np.geomspace(1e5, 1e-4, 220)  # as multiples of the safest point's cost
_MOST_STEPS = 16
_LEAST_RISK, _MOST_RISK = 1e-4, 0.2


class Solution(NamedTuple):
    point: OperatingPoint
    cost: float
    risk: float


def path(evidence: Evidence) -> list[OperatingPoint]:
    """Return operating points, safest first."""
    scale = _safest_cost(evidence)
    points: list[OperatingPoint] = []
    for penalty in _PENALTIES * scale:
        point, _, risk = solve(evidence, penalty)
        if points and 0 in point.thresholds[: len(evidence.device.cost)]:
            # Nothing is sent, so any attempts would do, until someone raises a threshold by hand.
            point = replace(point, attempts=points[-1].attempts)
        if risk < _LEAST_RISK:  # no number of samples tells these apart, so the cheapest stands for them all
            points.clear()
        points.append(point)
        if risk > _MOST_RISK:
            break
    return list(dict.fromkeys([*(p for pair in pairwise(points) for p in _steps(*pair)), points[-1]]))


def _steps(start: OperatingPoint, end: OperatingPoint) -> Iterator[OperatingPoint]:
    """Bridge a jump in the thresholds. Certifying stops before a jump, and would leave part of the budget unused."""
    first, last = (THRESHOLDS.searchsorted(point.thresholds) for point in (start, end))
    count = int(np.clip(np.abs(last - first).max(initial=0) // 2, 1, _MOST_STEPS))
    for numbers in np.linspace(first, last, count, endpoint=False).round().astype(int):
        yield replace(start, thresholds=tuple(THRESHOLDS[numbers].tolist()))


def paper_path(early_exits: int, attempts: tuple[Attempt, ...]) -> list[OperatingPoint]:
    """The paper's: one threshold for all exits."""
    return [OperatingPoint((float(threshold),) * early_exits, attempts, 0.0) for threshold in THRESHOLDS[-2::-2]]


def cost_at(evidence: Evidence, risk: float) -> float:
    """Estimate the least mean cost at this risk."""
    scale = _safest_cost(evidence)
    low, high, best = _PENALTIES[-1] * scale, _PENALTIES[0] * scale, 0.0
    for _ in range(12):
        penalty = (low * high) ** 0.5
        found = solve(evidence, penalty)
        best = max(best, found.cost + penalty * (found.risk - risk))  # the dual, which is smooth where points jump
        low, high = (penalty, high) if found.risk > risk else (low, penalty)
    return best


def solve(evidence: Evidence, penalty: float) -> Solution:
    """Work backwards from the last resort. Every value here is (cost, risk) for each sample."""
    weigh = np.array([1.0, penalty])
    if not evidence.remotes:
        thresholds, value, _ = _chain(evidence.device, None, np.ones(len(evidence.device.risk)), weigh)
        return Solution(OperatingPoint(thresholds, (), 0.0), *value.mean(axis=1))
    everyone = offloaded = np.ones(len(evidence.device.risk))
    for _ in range(2):
        later, _, _ = _chain(evidence.remotes[0].exits, None, offloaded, weigh)
        attempts, remote = _attempts(evidence, later, offloaded, weigh)
        thresholds, value, passed = _chain(
            evidence.device, remote + np.array([[evidence.device_cost], [0]]), everyone, weigh
        )
        offloaded = passed + 0.01
    return Solution(OperatingPoint(thresholds + later, attempts, 0.0), *value.mean(axis=1))


def _safest_cost(evidence: Evidence) -> float:
    remote = max((remote.request_cost.mean() + remote.exits.cost[-1] for remote in evidence.remotes), default=0)
    return float(evidence.device_cost + remote)


def _chain(exits: Exits, beyond: Array | None, weights: Array, weigh: Array) -> tuple[tuple[float, ...], Array, Array]:
    """Return the exits' thresholds, the value they give, and which samples pass them all.

    `beyond` is the value of passing. Without one, the last exit always answers.
    """
    stops = [np.stack([np.full(len(risk), cost), risk]) for risk, cost in zip(exits.risk.T, exits.cost, strict=True)]
    last = stops.pop() if beyond is None else beyond
    thresholds, value = np.ones(len(stops)), last
    confidence = exits.confidence[:, : len(stops)]
    for _ in range(min(3, len(stops))):
        value = last
        for number in reversed(range(len(stops))):
            reaches = ~answers(confidence[:, :number], thresholds[:number]).any(axis=1)
            thresholds[number], value = _stop_or_go(
                confidence[:, number], stops[number], value, weights * (reaches + 0.01), weigh
            )
    return tuple(thresholds.tolist()), value, answers(confidence, thresholds).sum(axis=1) == 0


def _attempts(
    evidence: Evidence, later: Sequence[float], weights: Array, weigh: Array
) -> tuple[tuple[Attempt, ...], Array]:
    """Return the best sequence of ever finer attempts, and its value."""
    remotes = sorted(evidence.remotes, key=lambda remote: remote.bytes.mean())
    rows, replies = np.arange(len(weights)), []
    for remote in remotes:
        exits = remote.exits
        answering = answers(exits.confidence, np.array([*later, 0])).argmax(axis=1)
        value = np.stack([remote.request_cost + exits.cost[answering], exits.risk[rows, answering]])
        replies.append((exits.confidence[rows, answering], value))

    @cache
    def best(sequence: tuple[int, ...]) -> tuple[tuple[Attempt, ...], Array]:
        level, (confidence, stop) = remotes[sequence[0]].level, replies[sequence[0]]
        if len(sequence) == 1:
            return (Attempt(level),), stop
        rest, go = best(sequence[1:])
        accept, value = _stop_or_go(confidence, stop, go + stop * [[1], [0]], weights, weigh)
        return (Attempt(level, accept), *rest), value

    sequences = [s for length in range(MOST_ATTEMPTS) for s in combinations(range(len(remotes)), length + 1)]
    return min(map(best, sequences), key=lambda found: weigh @ found[1] @ weights)


def _stop_or_go(confidence: Array, stop: Array, go: Array, weights: Array, weigh: Array) -> tuple[float, Array]:
    """Return the best threshold from which to stop, and the value it gives."""
    bins = np.minimum(THRESHOLDS.searchsorted(confidence, "right") - 1, len(THRESHOLDS) - 2)
    gains = np.bincount(bins, weigh @ (go - stop) * weights, len(THRESHOLDS))[::-1].cumsum()
    chosen = len(THRESHOLDS) - 1 - int(gains.argmax())  # the highest of equally good ones
    chosen = chosen if chosen > bins.min() else 0
    return float(THRESHOLDS[chosen]), np.where(bins >= chosen, stop, go)
