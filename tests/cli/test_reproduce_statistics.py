from pathlib import Path

import numpy as np
import pytest

from cascade_cli.reproduce import page
from cascade_cli.reproduce.intervals import Mean, added_error, mixture
from cascade_cli.reproduce.traces import Trace
from cascade_core.manifest import OperatingPoint


@pytest.mark.parametrize(("worse", "better"), [(0.0004, 0.0001), (0.01, 0.008), (0.0, 0.002)])
def test_the_paired_interval_covers_the_true_difference(worse, better):
    draws = np.random.default_rng(0).choice(3, (300, 10_000), p=[worse, better, 1 - worse - better])
    intervals = [added_error(draw == 0, draw == 1) for draw in draws]
    assert 0.92 <= np.mean([found.low <= worse - better <= found.high for found in intervals]) < 1


def test_models_that_never_differ_still_get_an_interval():
    wrong = np.arange(10_000) < 70
    found = added_error(wrong, wrong)
    assert (found.value, found.high) == (0, pytest.approx(1.96**2 / (10_000 + 1.96**2), rel=1e-3))
    assert found.low == pytest.approx(-found.high)


def test_strata_count_by_their_shares():
    assert mixture([(0.75, Mean(10, 4)), (0.25, Mean(110, 16))]) == Mean(35, 5)


def test_the_chosen_threshold_leaves_a_standard_error_of_room():
    # The early exit alone is wrong on 10 samples at a confidence of 0.85, and on 30 more at 0.65.
    confidence = np.repeat([0.99, 0.85, 0.65], [960, 10, 30])
    trace = Trace(np.c_[confidence, np.ones(1000)], np.c_[confidence < 0.9, np.zeros(1000)].astype(int))
    path = [OperatingPoint((threshold,), (), 0.0) for threshold in (0.9, 0.8, 0.6)]
    assert [len(trace.affordable(path, budget)) for budget in (0.011, 0.014, 0.05)] == [1, 2, 3]
    assert not trace.affordable(path[1:], 0.011)


def test_the_page_is_generated_from_the_committed_results():
    root = Path(__file__).parents[2]
    assert page.render(page.committed(root / "benchmarks/results")) == (root / "docs/paper.md").read_text("utf-8")
