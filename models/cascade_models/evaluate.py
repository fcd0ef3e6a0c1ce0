"""Measures a bundle on samples. Needs neither TensorFlow nor a broker."""

from dataclasses import dataclass

import numpy as np

from cascade_core.manifest import OperatingPoint
from cascade_models.trial import Trial


@dataclass(frozen=True)
class Evaluation:
    samples: int
    unreadable: int
    disagreement: float  # with the full model, while a worker is in reach
    offline_disagreement: float
    local_share: float
    bytes_per_frame: float  # of requests
    requests_per_frame: float
    exit_shares: list[float]
    accuracy: float | None  # these three need labels
    offline_accuracy: float | None
    base_accuracy: float | None


def evaluate(trial: Trial, point: OperatingPoint) -> Evaluation:
    outcomes, count, labels = trial.outcomes(point), len(trial.samples), trial.samples.labels
    answers = (outcomes.index, outcomes.offline_index, trial.truth)
    return Evaluation(
        count,
        len(trial.samples.unreadable),
        float(np.mean(outcomes.index != trial.truth)),
        float(np.mean(outcomes.offline_index != trial.truth)),
        float(outcomes.local.mean()),
        float(outcomes.bytes.mean()),
        sum(len(request.samples) for request in outcomes.requests) / count,
        (np.bincount(outcomes.exit, minlength=trial.bundle.early_exits + 1) / count).tolist(),
        *(None if labels is None else float(np.mean(index == labels)) for index in answers),
    )
