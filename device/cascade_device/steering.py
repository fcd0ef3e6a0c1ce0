"""Keeps the plan that frames follow up to date with the config, the bundle and the audit."""

import logging
import random
from dataclasses import dataclass, replace
from threading import Lock
from typing import Any

from cascade_broker.config import Config, Level
from cascade_device.drift import Drift, Finding
from cascade_device.engine import Engine
from cascade_device.levels import Levels, SavedLevels
from cascade_device.policy import Policy, finer_levels

log = logging.getLogger(__name__)

LEAST_OFFLOADS = 0.03  # a policy that offloads a smaller share is audited as if it were this, or it never would be


@dataclass(frozen=True)
class Plan:
    """A frame reads this once, so it sees one bundle and one config whatever changes meanwhile."""

    engine: Engine
    config: Config
    calibrated: Policy  # as the config asks
    policy: Policy  # as the audit has tightened it
    drift: Drift | None  # None where nothing can be audited, or needs to be


class Steering:
    """Thread-safe. `plan`, `saved` and `status` are replaced whole, and may be read without a lock."""

    plan: Plan
    saved: SavedLevels
    status: dict[str, Any]  # the fields of the device's status that tell of config

    def __init__(self, engine: Engine, levels: Levels, rng: random.Random | None = None) -> None:
        self._levels, self._lock, self._rng = levels, Lock(), rng or random.Random()
        self._replan(engine, None)

    def receive(self, level: Level, payload: bytes) -> None:
        with self._lock:
            before = self.status["config_error"]
            self._levels.receive(level, payload, self.plan.engine.bundle)
            self._replan(self.plan.engine, self.plan)
            if self.status["config_error"] not in (before, None):
                log.warning("%s", self.status["config_error"])

    def switch(self, engine: Engine) -> None:
        with self._lock:
            self._replan(engine, None)

    def observe(self, plan: Plan, reason: str | None, sent_bytes: int) -> bool:
        """Take a frame that followed `plan`, with the reason if it fell back. Returns whether to audit it."""
        drift = plan.drift
        if drift is None or reason not in (None, "data_cap"):
            return False
        with self._lock:
            if drift.alarm or drift.tightness:
                before = drift.tightness
                drift.steer(
                    sent_bytes, retune=plan.config.retune and not plan.calibrated.by_hand, withheld=bool(reason)
                )
                if drift.tightness != before:
                    self.plan = _tightened(self.plan)
            return not reason and drift.wants_audit(plan.config.audit_share, sent_bytes)

    def wants_thorough(self, plan: Plan) -> bool:
        assert plan.drift is not None
        with self._lock:
            return plan.drift.wants_thorough()

    def record(self, plan: Plan, finding: Finding | None, spent: int) -> None:
        """Take the outcome of an audit of a frame that followed `plan`."""
        assert plan.drift is not None
        with self._lock:
            before = plan.drift.alarm
            capped = plan.config.daily_bytes is not None or plan.config.monthly_bytes is not None
            plan.drift.record(finding, spent, capped=capped)
            self.plan = _tightened(self.plan)
            if plan.drift.alarm and not before:
                log.warning("drift: audits show more than %.3g%% disagreement", 100 * plan.calibrated.budget)
            elif before and not plan.drift.alarm:
                log.info("drift: disagreement is within its budget again")

    def audit_status(self) -> dict[str, Any]:
        """The fields of the device's status that move with the audit."""
        with self._lock:
            plan = self.plan
            thresholds = tuple(round(threshold, 6) for threshold in plan.policy.thresholds)
            return {"thresholds": thresholds, "audit": plan.drift and plan.drift.report()}

    def _replan(self, engine: Engine, old: Plan | None) -> None:
        bundle, levels = engine.bundle, self._levels
        config = levels.merged(bundle)
        policy = Policy.of(bundle, config)
        if not policy.attempts or not policy.budget or config.audit_share == 0:
            drift = None
        elif old and old.drift and old.calibrated == policy:
            drift = old.drift
        else:
            first = bundle.manifest.cuts[0].levels[policy.attempts[0].level]
            offload_bytes = max(policy.bytes_per_frame / max(1 - policy.local_share, LEAST_OFFLOADS), first.bytes, 1)
            calibrated = max(policy.bytes_per_frame, LEAST_OFFLOADS * offload_bytes)
            drift = Drift(policy.budget, calibrated, offload_bytes, self._rng)
        self.plan = _tightened(Plan(engine, config, policy, policy, drift))
        self.saved = levels.saved
        self.status = {
            "bundle": bundle.id,
            "config": {"timeout_ms": config.timeout_ms, **config.given()},
            "config_error": levels.error(bundle),
            "applied": levels.applied,
            "refused": levels.refused,
        }


def _tightened(plan: Plan) -> Plan:
    if plan.drift is None:
        return plan
    finer = finer_levels(plan.engine.bundle, plan.calibrated.attempts[-1].level)
    return replace(plan, policy=plan.calibrated.tightened(*plan.drift.halvings, finer))
