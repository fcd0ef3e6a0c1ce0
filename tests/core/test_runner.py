import pytest

from cascade_core.errors import InputError
from cascade_core.runner import Runner, answers
from tests.support.bundles import toy_bundle, toy_images


@pytest.mark.parametrize(
    ("confidence", "threshold", "expected"), [(0.9, 0.9, True), (0.89, 0.9, False), (0.0, 0, True), (1.0, 1, False)]
)
def test_the_exit_rule(confidence, threshold, expected):
    assert answers(confidence, threshold) is expected


def test_the_first_confident_exit_answers():
    runner, seen = Runner(toy_bundle(device_exits=2), 0), set()
    for image in toy_images(200):
        guesses, _ = runner.trace(image)
        first = next((guess for guess in guesses if guess.confidence >= 0.9), None)
        outcome = runner.run(image, [0.9, 0.9])
        assert outcome.guess.exit == (first or guesses[-1]).exit
        assert outcome.confident == (first is not None) == (outcome.tensor is None)
        seen.add(first and first.exit)
    assert seen == {0, 1, None}


def test_the_last_stage_always_answers():
    outcome = Runner(toy_bundle(cuts=0), 0).run(toy_images(1)[0], [1])
    assert outcome.confident and outcome.guess.exit == 1


def test_a_missing_delegate_is_named():
    with pytest.raises(InputError, match=r"libmissing\.so"):
        Runner(toy_bundle(), 0, delegate="libmissing.so")
