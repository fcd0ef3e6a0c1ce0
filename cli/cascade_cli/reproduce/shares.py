"""Which exit answers which samples (the paper's Tables 4 to 6)."""

import numpy as np

from cascade_cli.reproduce.published import BY_CLASS_THRESHOLD, TOTAL_THRESHOLD
from cascade_cli.reproduce.results import Shares
from cascade_cli.reproduce.traces import Trace
from cascade_core.interpreter import Array
from cascade_models.recipes.datasets import CLASSES


def of_exits(trace: Trace, answering: Array) -> list[float]:
    return [float(count / max(1, len(answering))) for count in np.bincount(answering, minlength=trace.exits)]


def shares(trace: Trace, classes: Array) -> Shares:
    usual, strict = (trace.answering(trace.same(threshold)) for threshold in (TOTAL_THRESHOLD, BY_CLASS_THRESHOLD))

    def typical(number: int, label: int) -> int | None:
        rows = np.flatnonzero((usual == number) & (classes == label))
        return int(rows[np.argsort(trace.confidence[rows, number])[len(rows) // 2]]) if len(rows) else None

    return Shares(
        typical=[[typical(number, label) for label in range(CLASSES)] for number in range(trace.exits)],
        by_class=np.transpose([of_exits(trace, strict[classes == label]) for label in range(CLASSES)]).tolist(),
        total=of_exits(trace, usual),
    )
