from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from cascade_broker.messages import request_size
from cascade_core.manifest import Attempt, OperatingPoint
from cascade_core.runner import Runner, answers
from cascade_models.bounds import fewest_samples, loss_is_within, passing_rate, upper_bound
from cascade_models.certify import certify
from cascade_models.dataset import Samples
from cascade_models.options import Options
from cascade_models.timing import BYTES, measure
from cascade_models.trial import Trial
from cascade_models.tuning.evidence import gather
from cascade_models.tuning.path import cost_at, path
from tests.support.bundles import toy_bundle, toy_images


def trial_of(bundle, count, seed=0):
    return Trial(bundle, Samples.of(bundle.manifest.input, toy_images(count, seed)))


def test_the_binomial_bound_agrees_with_the_binomial_test():
    assert upper_bound(0, 299) <= 0.01 < upper_bound(0, 298) and fewest_samples(0.01) == 299
    assert upper_bound(12, 2000) <= 0.01 < upper_bound(13, 2000) and passing_rate(0.01, 2000) == 12 / 2000
    assert upper_bound(5, 5) == 1


@pytest.mark.parametrize("gained", [0, 0.003])
def test_the_paired_test_keeps_its_level_and_has_power(gained):
    count, budget = 600, 0.01

    def chance_of_passing(lost):
        outcomes = [(a, b, count - a - b) for a in range(22) for b in range(10)]
        chances = stats.multinomial.pmf(outcomes, count, [lost, gained, 1 - lost - gained])
        likely = [(a, b, p) for (a, b, _), p in zip(outcomes, chances, strict=True) if p > 2e-4]
        return sum(p for a, b, p in likely if loss_is_within(budget, a, b, count))

    assert chance_of_passing(gained + budget) <= 0.05
    assert chance_of_passing(gained) > 0.2


@pytest.mark.parametrize("cuts", [1, 2])
def test_a_trial_tells_what_the_runners_would_do(cuts):
    bundle = toy_bundle(cuts, attempts=(Attempt(1, 0.9), Attempt(2)), device_exits=2)
    point, trial = bundle.default_point, trial_of(bundle, 150)
    outcomes, (device, *later) = trial.outcomes(point), [Runner(bundle, tier) for tier in range(bundle.tiers)]
    for row, image in enumerate(trial.samples):
        outcome, sent = device.run(image, point.thresholds), 0
        tensor = outcome.tensor
        for attempt in () if outcome.confident else point.attempts:
            payload = device.encode(tensor, attempt.level)
            sent += request_size(len(payload), cuts - 1)
            outcome = later[0].run(later[0].decode(payload, attempt.level), point.thresholds[2:])
            if not outcome.confident:
                outcome = later[1].run(later[1].decode(later[0].encode(outcome.tensor, 2), 2), [])
            if answers(outcome.guess.confidence, attempt.accept):
                break
        assert (outcomes.index[row], outcomes.exit[row], outcomes.bytes[row]) == (
            outcome.guess.index,
            outcome.guess.exit,
            sent,
        )
    assert len(outcomes.requests[1].samples) > 5


def test_the_path_runs_from_safe_to_cheap():
    tuning, fresh = trial_of(toy_bundle(), 500), trial_of(toy_bundle(), 1000, seed=1)
    evidence = gather(tuning, measure(tuning.bundle, tuning.samples), BYTES)
    outcomes = [fresh.outcomes(point) for point in path(evidence)]
    errors, sizes = [np.mean(o.index != fresh.truth) for o in outcomes], [o.bytes.mean() for o in outcomes]
    assert errors[0] < 0.003 and sizes[-1] == 0
    assert stats.spearmanr(errors, sizes).statistic < -0.95
    assert cost_at(evidence, 0.001) > cost_at(evidence, 0.01) > cost_at(evidence, 0.05)


PATH = [OperatingPoint((threshold,), (Attempt(2),), 0) for threshold in np.linspace(0.999, 0.3, 40).tolist()]


def test_each_rung_is_the_last_point_that_its_budget_allows():
    trial = trial_of(toy_bundle(), 1500)
    manifest = certify(trial, PATH, Options(max_disagreement=0.015))
    assert manifest.points[0].thresholds == (1,) and manifest.points[manifest.default_point].max_disagreement == 0.015
    for point in manifest.points[1:-1]:
        following = PATH[[p.thresholds for p in PATH].index(point.thresholds) + 1]
        errors = [int((trial.outcomes(p).index != trial.truth).sum()) for p in (point, following)]
        assert upper_bound(errors[0], 1500) <= point.max_disagreement < upper_bound(errors[1], 1500)


def test_a_lucky_point_after_a_failure_is_not_certified():
    trial, options = trial_of(toy_bundle(), 1500), Options(max_disagreement=0.015)
    for walk, expected in [((PATH[0], PATH[1]), PATH[1]), ((PATH[0], PATH[-1], PATH[1]), PATH[0])]:
        manifest = certify(trial, walk, options)
        assert manifest.points[manifest.default_point].thresholds == expected.thresholds


def test_too_few_samples_leave_the_cascade_exact():
    manifest = certify(trial_of(toy_bundle(), 150), PATH, Options())
    assert manifest.default_point == 0 and manifest.points[0].attempts == (Attempt(0),)
    assert manifest.points[1].max_disagreement == 0.02


def test_an_accuracy_budget_credits_the_answers_that_the_cascade_gains():
    trial = trial_of(toy_bundle(), 1500)
    local = []
    for labels in (trial.truth, trial.exact["index"][:, 0]):
        trial.samples = replace(trial.samples, labels=labels)
        manifest = certify(trial, PATH, Options(max_accuracy_loss=0.01))
        assert manifest.points[manifest.default_point].max_accuracy_loss == 0.01
        local.append(manifest.points[manifest.default_point].local_share)
    assert local[0] < 0.9 < local[1]
