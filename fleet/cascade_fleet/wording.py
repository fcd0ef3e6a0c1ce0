"""Tells an operator what a change of config will do, and what it did. No I/O."""

from collections import defaultdict

from cascade_broker.config import Config
from cascade_fleet import text
from cascade_fleet.changes import Receipts, has_lost
from cascade_fleet.prediction import Estimate, Prediction
from cascade_fleet.state import Fleet, Target

_SHOWN = 5  # groups of devices


def warnings(fleet: Fleet, target: Target, message: Config) -> list[str]:
    found, reached = [], list(filter(target.covers, fleet.devices.values()))
    if (old := fleet.configs.get(target)) and old.error:
        found.append(f"the {target} config is invalid, so none of its keys is kept: {old.error}")
    if lost := [status.device for status in reached if has_lost(fleet, status, target)]:
        found.append(f"the broker has lost the {target} config of {text.some(lost)}, so none of its keys is kept")
    if target.name and not reached:
        found.append(f"no {target} is known; check the name with `cascade status`")
    ladders = {ladder.bundle: ladder for status in reached if (ladder := fleet.ladder_of(status))}
    for bundle, ladder in ladders.items():
        safest, asked = ladder.points[0].max_disagreement, message.max_disagreement
        if asked is not None and asked < safest and message.is_for(bundle):
            found.append(f"bundle {bundle[:8]} is certified for no less than {safest:.2%}, and will use that point")
    return found


def plan(target: Target, message: Config, predictions: list[Prediction], dry_run: bool) -> str:
    lines = [f"{'Would set' if dry_run else 'Setting'} the {target} config to {message.encode().decode()}"]
    for prediction in predictions[:_SHOWN]:
        who = f"{text.count(prediction.devices, 'device')} on bundle {text.printable(prediction.bundle[:8])}"
        if prediction.after is None:
            lines.append(f"No prediction for {who}: it has published no measurements for this setting")
        elif prediction.after == prediction.before:
            lines.append(f"No change of operating point for {who}")
        else:
            columns = ("", "  local share", "  bytes a frame", "  disagreement", "  certified")
            rows = zip(columns, ("now", *_cells(prediction.before)), ("after", *_cells(prediction.after)), strict=True)
            lines += [f"Predicted for {who}, from the samples it was built with:", text.table(list(rows), "<>>")]
    if rest := sum(prediction.devices for prediction in predictions[_SHOWN:]):
        lines.append(f"--json has the predictions for {text.count(rest, 'more device')}")
    if message.threshold is not None:
        lines.append("A threshold set by hand is not retuned on drift; max_disagreement=SHARE is.")
    if message.rtt_thresholds or message.metered_threshold or message.daily_bytes or message.monthly_bytes:
        lines.append("Link rules and data caps are not predicted: where they bite, offloads become fallbacks.")
    return "\n".join(lines)


def outcome(receipts: Receipts) -> str:
    groups: dict[str, list[str]] = defaultdict(list)
    groups["Applied by {}"] = receipts.applied
    for name, keys in receipts.overridden.items():
        groups[f"Accepted by {{}}; another level or bundle decides {keys}"].append(name)
    for name, reason in receipts.refused.items():
        groups[f"Refused by {{}}; {text.printable(reason)}"].append(name)
    groups["No answer yet from {}; see `cascade status`"] = receipts.silent
    groups["Retained for {}, now offline"] = receipts.offline
    lines = [
        line.replace("{}", f"{text.count(len(names), 'device')} ({text.some(names)})", 1)
        for line, names in groups.items()
        if names
    ]
    return "\n".join(lines) or "Retained. No device is listening yet; each gets it when it connects."


def _cells(estimate: Estimate | None) -> tuple[str, ...]:
    if estimate is None:
        return ("?",) * 4
    bound = "no" if estimate.bound is None else f"<= {estimate.bound:.2%}"
    return f"{estimate.local_share:.1%}", f"{estimate.bytes_per_frame:,.0f}", f"{estimate.disagreement:.2%}", bound
