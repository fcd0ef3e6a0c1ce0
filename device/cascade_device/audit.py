"""Audits one frame: finds what the full model says about it, for as few bytes as will do. No I/O."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cascade_broker.messages import Answer
from cascade_core.bundle import Bundle
from cascade_core.manifest import Cut
from cascade_core.runner import Guess, answers
from cascade_device.drift import Finding
from cascade_device.offload import Question, is_final
from cascade_device.policy import Policy

SCREEN = 0.07  # an audit starts at the cheapest codec level that changes at most this share of answers
STRIDE = 2.5  # and each later level costs at least this many times the one before

# A lossy activation changes the answer mostly where the two best classes are close. So a reply ends an audit only if
# its best class leads by this much of its probability: at a coarse level, which can only confirm an answer; at a level
# that is within the budget by itself; and at the finest lossy level.
COARSE_MARGIN, FINE_MARGIN, FINEST_MARGIN = 0.8, 0.5, 0.1


@dataclass(frozen=True)
class Case:
    """A frame that got a confident answer."""

    answer: int  # the class
    replies: dict[Question, Answer]  # those that led to it, in order; none if it was local


def ladder(cut: Cut, above: float = 0) -> list[int]:
    """The codec levels that an audit climbs, ending with the finest lossy one and the lossless one.

    Those that cost little more than `above` bytes are left out.
    """
    lossy = sorted(range(1, len(cut.levels)), key=lambda number: cut.levels[number].bytes)
    rungs: list[int] = []
    for number in lossy[:-1]:
        level = cut.levels[number]
        if level.disagreement <= SCREEN and above < level.bytes / (STRIDE if rungs else 1.5):
            rungs.append(number)
            above = level.bytes
    return [*rungs, *lossy[-1:], 0]


def examine(
    bundle: Bundle,
    calibrated: Policy,
    case: Case,
    guesses: Sequence[Guess],
    ask: Callable[[Question], Answer | None],
    *,
    thorough: bool = False,
) -> Finding | None:
    """`guesses` are those of all the device's exits. Returns None if `ask` got no reply that was needed.

    A `thorough` audit goes on to the finest level, and so shows whether stopping early hides mistakes.
    """
    replies = dict(case.replies)

    def reply_to(question: Question) -> Answer | None:
        if question not in replies and (reply := ask(question)):
            replies[question] = reply
        return replies.get(question)

    untightened = answer_of(calibrated, guesses, reply_to)
    if untightened is None:
        return None
    cut, full_model = bundle.manifest.cuts[0], (1.0,) * (bundle.early_exits - len(guesses))
    # A reply cannot vouch for itself, unless its level is the finest.
    served = list(case.replies)[-1][0] if case.replies else None
    rungs = [0] if served == 0 else ladder(cut, 0 if served is None else cut.levels[served].bytes)
    finest = rungs[-2:][0]
    local = any(answers(guess.confidence, calibrated.thresholds[guess.exit]) for guess in guesses)
    finding, cleared = None, False
    for number in rungs:
        if cleared and number not in (finest, 0):
            continue
        if not (reply := reply_to((number, full_model))):
            break  # a coarser finding is kept, or the audits that disagree would be the ones to get lost
        (best, first), (_, second) = reply.top[:2]
        wrong, calibrated_wrong, lead = best != case.answer, best != untightened, first - second
        hidden = cut.levels[number and finest].disagreement
        finding = Finding(wrong, calibrated_wrong, hidden, (cleared and wrong) if thorough else None, local)
        agrees, fine = not (wrong or calibrated_wrong), cut.levels[number].disagreement <= calibrated.budget
        if number == finest:
            if lead >= FINEST_MARGIN * first:
                break
        elif (fine or agrees) and lead >= (FINE_MARGIN if fine else COARSE_MARGIN) * first:
            if not (thorough and agrees):
                break
            cleared = True
    return finding


def answer_of(policy: Policy, guesses: Sequence[Guess], reply_to: Callable[[Question], Answer | None]) -> int | None:
    """The class that a policy gives a frame, or None if a reply that it needs is missing."""
    for guess in guesses:
        if answers(guess.confidence, policy.thresholds[guess.exit]):
            return guess.index
    replies: list[Answer] = []
    while not (replies and is_final(policy.attempts, replies)):
        if not (reply := reply_to((policy.attempts[len(replies)].level, policy.thresholds[len(guesses) :]))):
            return None
        replies.append(reply)
    return replies[-1].top[0][0]
