"""Audits one frame: finds what the full model says about it, for as few bytes as will do. No I/O."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cascade_broker.messages import Answer
from cascade_core.bundle import Bundle
from cascade_core.runner import Guess, answers
from cascade_device.drift import Finding
from cascade_device.offload import Question, is_final
from cascade_device.policy import Policy, finer_levels

# A lossy activation changes the answer mostly where the two best classes are close. So a reply is the reference
# only if its best class leads by a margin, and otherwise a finer level is asked.
COARSE_MARGIN, FINE_MARGIN = 0.7, 0.3


@dataclass(frozen=True)
class Case:
    """A frame that got a confident answer."""

    answer: int  # the class
    replies: dict[Question, Answer]  # those that led to it, in order; none if it was local


def reference_levels(bundle: Bundle, policy: Policy) -> list[int]:
    """The codec levels that an audit climbs, from the coarsest that the policy uses to the lossless one."""
    used = [attempt.level for attempt in policy.attempts]
    levels = [*used, *finer_levels(bundle, used[-1]), 0]
    return levels[: levels.index(0) + 1]


def examine(
    bundle: Bundle, calibrated: Policy, case: Case, guesses: Sequence[Guess], ask: Callable[[Question], Answer | None]
) -> Finding | None:
    """`guesses` are those of all the device's exits. Returns None if `ask` got no reply that was needed."""
    replies = dict(case.replies)

    def reply_to(question: Question) -> Answer | None:
        if question not in replies and (reply := ask(question)):
            replies[question] = reply
        return replies.get(question)

    untightened = answer_of(calibrated, guesses, reply_to)
    if untightened is None:
        return None
    cut = bundle.manifest.cuts[0]
    fine = cut.levels[calibrated.attempts[-1].level].bytes
    levels = reference_levels(bundle, calibrated)
    full_model = (1.0,) * (bundle.early_exits - len(guesses))
    if case.replies:  # a reply cannot vouch for itself
        served = cut.levels[list(case.replies)[-1][0]].bytes
        levels = [level for level in levels if not level or cut.levels[level].bytes > served]
    finding = None
    for level in levels:
        if not (reply := reply_to((level, full_model))):
            break  # a coarser reference is kept, or audits that disagree would be the ones to get lost
        (best, first), (_, second) = reply.top[:2]
        finding = Finding(best != case.answer, best != untightened, cut.levels[level].disagreement)
        agrees = not (finding.served_wrong or finding.calibrated_wrong)
        if cut.levels[level].bytes > fine:
            if first - second >= FINE_MARGIN * first:
                break
        elif agrees and first - second >= COARSE_MARGIN * first:
            break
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
