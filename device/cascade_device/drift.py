"""Decides which frames to audit, what the audits show, and how far to tighten. No I/O, and not thread-safe."""

import math
import random
from collections import deque
from typing import NamedTuple

from cascade_broker.reports import Audit

FALSE_ALARMS, HORIZON = 0.05, 100_000  # at most this chance of a false alarm in so many frames

# Audits' bytes, over the answers'. They usually take less than they earn, and the savings pay for auditing up to
# `SURGE` times as often after a disagreement. Savings are in frames' worth of bytes.
USUAL_SHARE, EARNED_SHARE, SURGE = 0.08, 0.11, 12
FIRST_SAVINGS, MOST_SAVINGS = 3000, 6000
THOROUGH, THOROUGH_IN_DOUBT = 0.05, 0.25  # the share of audits; in doubt, stopping early has hidden a mistake lately

ALLOWED_BYTES = 1.95  # over the calibrated bytes; just under 2, since the control wavers around it
MAX_TIGHTNESS = 10.0
GAIN = 0.004  # tightness for each frame that leaves its allowance unused
STEP = 0.125  # the policy is rebuilt only at multiples of this


class Finding(NamedTuple):
    """What one audit found."""

    served_wrong: bool  # the answer that was given differs from the reference
    calibrated_wrong: bool  # so would the answer have, without tightening
    hidden: float  # how often the finest codec level, which it stands for, changed the answer, at calibration
    missed: bool | None = None  # of a thorough audit: an ordinary one would have overlooked the mistake
    local: bool = True  # without tightening, an exit on the device would have answered


class Evidence:
    """A Shiryaev-Roberts statistic: a bet, begun afresh at each audit, that a rate is above its limit.

    While the rate is within the limit, `value` less the stakes so far is a supermartingale. Stakes add up to 1 over
    `HORIZON` frames, so by Ville's inequality `value` reaches 1 / a within that span with a chance of at most a,
    however often it is looked at and however the audit's rate adapts.
    """

    def __init__(self, limit: float) -> None:
        self._limit = min(limit, 0.99)
        self._suspected = min(4 * self._limit, (1 + self._limit) / 2)
        self.value = 0.0
        self.surprise = 1.0  # the same bet from its best starting point (CUSUM)

    @property
    def broken(self) -> bool:
        return self.value >= 1 / FALSE_ALARMS

    def add(self, wrong: bool, frames: int) -> None:
        """Take an audit, and the number of frames since the one before."""
        odds = self._suspected / self._limit if wrong else (1 - self._suspected) / (1 - self._limit)
        # Capping the evidence only makes the test more cautious, and lets an alarm end soon after its cause.
        self.value = min((self.value + frames / HORIZON) * odds, 1 / FALSE_ALARMS)
        self.surprise = min(max(1.0, self.surprise * odds), SURGE)


class Drift:
    """Watches one policy, whose disagreement should be within `budget` at `bytes_per_frame`."""

    def __init__(self, budget: float, bytes_per_frame: float, offload_bytes: float, rng: random.Random) -> None:
        """An audit is charged at least `offload_bytes`: however small it is, it takes a worker as long as any other."""
        self._budget, self._calibrated, self._cost, self._random = budget, bytes_per_frame, offload_bytes, rng.random
        self._least_charge = offload_bytes
        self._calibrated_test, self._served_test = Evidence(budget), Evidence(budget)
        self._recovery = 0.0  # log-likelihood that the calibrated policy is within its budget again
        self._findings: deque[Finding] = deque(maxlen=round(min(10 / budget, 5000)))
        self._frames = self._bytes = 0
        self._spending = bytes_per_frame  # on answers, lately
        self._savings, self._tightness = FIRST_SAVINGS * bytes_per_frame, 0.0
        self._blame: deque[bool] = deque(maxlen=32)  # for the latest mistakes, whether an exit made them or a reply
        self._misses: deque[bool] = deque(maxlen=100)
        self._allowed = ALLOWED_BYTES
        self._own_rate, self.alarm = True, False

    @property
    def tightness(self) -> float:
        return self._tightness // STEP * STEP

    @property
    def halvings(self) -> tuple[float, float]:
        """How often to halve the doubt of exits, and of replies: mostly on the side that makes the mistakes."""
        odds = ((sum(self._blame) + 0.5) / (len(self._blame) - sum(self._blame) + 0.5)) ** 2
        # Near the limit, bytes are no object.
        least = max(0.0, 2 * self.tightness - MAX_TIGHTNESS)
        exits, replies = (max(least, self.tightness * min(1, share)) // STEP * STEP for share in (odds, 1 / odds))
        return exits, replies

    def wants_audit(self, share: float | None, sent_bytes: int) -> bool:
        """Call for each frame that got a confident answer. `share` is the operator's, if one was set."""
        self._frames, self._own_rate = self._frames + 1, share is None
        if share is not None:
            return self._random() < share
        # A device that is confidently wrong sends nothing, and must be audited all the same.
        income = max(self._spending, 0.8 * self._calibrated)
        # Only now, because a frame's own bytes must not change its chance of an audit.
        self._spending += (sent_bytes - self._spending) / 2000
        self._savings = min(self._savings + EARNED_SHARE * income, MOST_SAVINGS * income)
        rate = USUAL_SHARE * income / self._cost * (1 if self.alarm else self._calibrated_test.surprise)
        return self._savings >= self._cost and self._random() < min(rate, 0.5)

    def wants_thorough(self) -> bool:
        return self._random() < (THOROUGH_IN_DOUBT if any(self._misses) else THOROUGH)

    def steer(self, sent_bytes: int, *, retune: bool, withheld: bool) -> None:
        """Call for each frame that was answered, or that the data cap `withheld`."""
        if not (self.alarm and retune):
            self._tightness = 0.0
            return
        unused = -4.0 if withheld else 1 - sent_bytes / max(1.0, self._allowed * self._calibrated)
        self._tightness = min(max(self._tightness + GAIN * unused, 0.0), MAX_TIGHTNESS)

    def record(self, finding: Finding | None, spent: int, *, capped: bool) -> None:
        """Take an audit's bytes, and its finding if it got one. Only a data cap lifts the limit on tightening."""
        self._bytes += spent
        charge = max(spent, self._least_charge)
        self._savings -= charge
        if self._own_rate:  # audits that an operator asked for must not crowd out the tightening
            self._tightness = max(0.0, self._tightness - GAIN * spent / max(1.0, self._allowed * self._calibrated))
        if finding is None:
            return
        self._cost += (charge - self._cost) / min(len(self._findings) + 10, 200)
        if finding.calibrated_wrong:
            self._blame.append(finding.local)
        if finding.missed is not None:
            self._misses.append(finding.missed)
        frames, self._frames = self._frames, 0
        self._findings.append(finding)
        if not self.alarm:
            self._calibrated_test.add(finding.calibrated_wrong, frames)
            if self._calibrated_test.broken:
                self._turn(alarm=True)
            return
        self._served_test.add(finding.served_wrong, frames)
        if not capped:
            self._allowed = ALLOWED_BYTES
        elif self._served_test.surprise >= SURGE and self._tightness < MAX_TIGHTNESS:
            self._allowed, self._served_test = 2 * self._allowed, Evidence(self._budget)
        # The same kind of bet the other way round: within the budget, against three times the budget.
        within = min(self._budget, 0.99)
        broken = min(3 * within, (1 + within) / 2)
        odds = within / broken if finding.calibrated_wrong else (1 - within) / (1 - broken)
        self._recovery = max(0.0, self._recovery + math.log(odds))
        if self._recovery >= math.log(5 / FALSE_ALARMS):
            self._turn(alarm=False)

    def report(self) -> Audit | None:
        """The disagreement of the answers that were given, with a Wilson interval widened by what the codec hides."""
        if not (count := len(self._findings)):
            return None
        share = sum(finding.served_wrong for finding in self._findings) / count
        hidden = sum(finding.hidden for finding in self._findings) / count
        overlooked = sum(self._misses) / max(1, len(self._misses))
        pull = 1.96**2 / count
        centre = (share + pull / 2) / (1 + pull)
        reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull) + hidden
        low, high = max(0.0, centre - reach), min(1.0, centre + reach + overlooked)
        return Audit(count, share, low, high, self._budget, self._bytes, self.tightness > 0)

    def _turn(self, *, alarm: bool) -> None:
        self.alarm = alarm
        self._calibrated_test, self._served_test = Evidence(self._budget), Evidence(self._budget)
        self._recovery, self._allowed = 0.0, ALLOWED_BYTES
        # Audits from long before the change would hide it in the estimate.
        recent = list(self._findings)[-round(1 / self._budget) :]
        self._findings.clear()
        self._findings.extend(recent)
