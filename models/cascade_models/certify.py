"""Learn-then-Test: walks a fixed order of operating points, safest first, and stops at the first that fails."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cascade_core.errors import InputError
from cascade_core.interpreter import Array
from cascade_core.manifest import Attempt, Manifest, OperatingPoint
from cascade_models.bounds import loss_is_within, upper_bound
from cascade_models.options import Options
from cascade_models.trial import Outcomes, Trial

RUNGS = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1)
_CURVE = (0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999, 0.9999, 1)


def safest_point(early_exits: int, has_cut: bool) -> OperatingPoint:
    return OperatingPoint((1.0,) * early_exits, (Attempt(0),) if has_cut else (), 0.0)


def certify(trial: Trial, path: Sequence[OperatingPoint], options: Options) -> Manifest:
    """Return the trial's manifest with a ladder of points. The path must have been fixed without these samples."""
    manifest, count = trial.bundle.manifest, len(trial.samples)
    by_accuracy = options.max_accuracy_loss is not None
    budgets = sorted({*RUNGS, *([] if by_accuracy else [options.budget])})
    safest = safest_point(trial.bundle.early_exits, bool(manifest.cuts))
    is_exact = not manifest.reference
    walked: list[OperatingPoint] = []
    rungs: dict[float, int] = {}  # each budget's last point
    bound = 0.0  # the tightest budget for which the walk gets this far
    default, holds = None, True
    for number, point in enumerate(path if is_exact else [safest, *path]):
        outcomes = trial.outcomes(point)
        bound = max(bound, upper_bound(int((outcomes.index != trial.truth).sum()), count))
        met = [budget for budget in budgets if bound <= budget]
        rungs |= dict.fromkeys(met, number)
        walked.append(replace(_measured(point, outcomes, trial), max_disagreement=min(met, default=bound)))
        holds = holds and (meets_budget(trial, outcomes.index, options) if by_accuracy else options.budget in met)
        if holds:
            default = number
        elif not met:
            break
    if default is None and not is_exact:
        raise InputError(
            f"quantising alone changes {walked[0].disagreement:.2%} of {count:,} answers, so the budget cannot be "
            "certified; raise it, give more samples, or leave out `--int8`"
        )
    if by_accuracy and default is not None:
        walked[default] = replace(walked[default], max_accuracy_loss=options.budget)
    numbers = sorted({*rungs.values(), *([] if default is None else [default]), *([] if is_exact else [0])})
    points = [*([_exact(safest, trial)] if is_exact else []), *(walked[number] for number in numbers)]
    chosen = 0 if default is None else numbers.index(default) + is_exact
    return replace(manifest, points=tuple(points), default_point=chosen, curve=_curve(points[chosen], trial))


def _measured(point: OperatingPoint, outcomes: Outcomes, trial: Trial) -> OperatingPoint:
    return replace(
        point,
        disagreement=float(np.mean(outcomes.index != trial.truth)),
        local_share=float(outcomes.local.mean()),
        bytes_per_frame=round(float(outcomes.bytes.mean()), 1),
    )


def _exact(point: OperatingPoint, trial: Trial) -> OperatingPoint:
    """A few samples tell its size, and nothing else about it needs measuring."""
    few = Trial(trial.bundle, trial.samples.head(32))
    return _measured(point, few.outcomes(point), few)


def meets_budget(trial: Trial, said: Array, options: Options) -> bool:
    """Test one set of answers on its own."""
    if options.max_accuracy_loss is None:
        return upper_bound(int((said != trial.truth).sum()), len(said)) <= options.budget
    ours, theirs = said == trial.samples.labels, trial.truth == trial.samples.labels
    return loss_is_within(options.budget, int((theirs & ~ours).sum()), int((ours & ~theirs).sum()), len(ours))


def _curve(default: OperatingPoint, trial: Trial) -> tuple[tuple[float, float, float, float], ...]:
    def row(threshold: float) -> tuple[float, float, float, float]:
        point = replace(default, thresholds=(threshold,) * len(default.thresholds))
        point = _measured(point, trial.outcomes(point), trial)
        return threshold, round(point.local_share, 4), point.bytes_per_frame, round(point.disagreement, 4)

    return tuple(map(row, _CURVE))
