"""The report's tables, as rows of text. The first row is the heading."""

from typing import TYPE_CHECKING

import numpy as np

from cascade_core.bundle import Bundle
from cascade_core.manifest import Level
from cascade_models.trial import Outcomes, Trial

if TYPE_CHECKING:
    from cascade_models.classifier import Site
    from cascade_models.report.comparison import Comparison

Table = list[list[str]]


def as_text(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in table)
    return "\n".join("  ".join(cells).rstrip() for cells in lines)


def percent(share: float | None, places: int = 1) -> str:
    return "–" if share is None else f"{share:.{places}%}"


def alternatives(comparison: "Comparison") -> Table:
    heading = ["", "Disagrees", "Accuracy", "Offline", "Local", "Bytes/frame", "GB/month", "Mean ms", "p95 ms"]
    return [
        [*heading, "Worker ms"],
        *(
            [
                row.name,
                percent(row.figures.disagreement, 2),
                percent(row.figures.accuracy),
                percent(row.figures.offline_accuracy if row.works_offline else None),
                percent(row.figures.local_share),
                f"{row.figures.bytes_per_frame:,.0f}",
                f"{row.gigabytes_a_month:,.2f}",
                *(f"{value:,.1f}" for value in row.latency_ms[comparison.link]),
                f"{row.worker_ms:,.2f}",
            ]
            for row in comparison.rows
        ),
    ]


def latencies(comparison: "Comparison") -> Table:
    links = comparison.cascade.latency_ms
    cells = [[row.name, *("{:,.1f} / {:,.1f}".format(*row.latency_ms[k]) for k in links)] for row in comparison.rows]
    return [["", *map(str, links)], *cells]


def ladder(bundle: Bundle) -> Table:
    table = [["max_disagreement", "Measured", "Local", "Bytes/frame", "Thresholds"]]
    for point in bundle.manifest.points:
        name = f"{point.max_disagreement:.3g}" if point.max_disagreement else "0 (exact)"
        table.append(
            [
                name + " (default)" * (point is bundle.default_point),
                percent(point.disagreement, 2),
                percent(point.local_share),
                f"{point.bytes_per_frame:,.0f}",
                ", ".join(f"{threshold:.6g}" for threshold in point.thresholds),
            ]
        )
    return table


def stages(bundle: Bundle) -> Table:
    manifest, table = bundle.manifest, [["Runs on", "Stage", "Exit", "Multiply-adds", "MB"]]
    tiers = ["device", "worker"] if bundle.tiers < 3 else ["device", "cloudlet", "cloud"]
    for tier in range(bundle.tiers):
        for number in bundle.stages_of(tier):
            stage, exits = manifest.stages[number], sum(stage.has_exit for stage in manifest.stages[:number])
            size = f"{len(bundle.parts[stage.model]) / 1e6:.2f}" if stage.model in bundle.parts else "not here"
            table.append([tiers[tier], str(number), str(exits) * stage.has_exit, f"{stage.macs:,}", size])
    return table


def levels(levels: tuple[Level, ...]) -> Table:
    cells = [[f"{n} {v.kind}", f"{v.bytes:,.0f}", percent(v.disagreement, 2)] for n, v in enumerate(levels)]
    return [["Codec level", "Bytes", "Disagrees"], *cells]


def sites(sites: "list[Site]", macs: int) -> Table:
    table = [["Site", "After", "Tensor", "Type", "Bytes", "Multiply-adds before", "MB before"]]
    for site in sites:
        tensor, size = site.tensor, f"{site.weight_bytes / 1e6:.2f}"
        shape = "×".join(map(str, tensor.shape[1:]))
        table.append(
            [str(site.number), site.after, shape, tensor.dtype, f"{tensor.nbytes:,}", percent(site.macs / macs), size]
        )
    return table


def classes(trial: Trial, outcomes: Outcomes) -> Table:
    """Without labels, a sample's class is the full model's answer."""
    exits = range(trial.bundle.early_exits + 1)
    truth = trial.truth if trial.samples.labels is None else trial.samples.labels
    table = [["Class", "Samples", "Recall", "Full model's", "Offline", *(f"Exit {number}" for number in exits)]]
    for index in np.unique(truth):
        rows = truth == index
        recalls = [np.mean(said[rows] == index) for said in (outcomes.index, trial.truth, outcomes.offline_index)]
        shares = [np.mean(outcomes.exit[rows] == number) for number in exits]
        table.append([trial.bundle.labels[index], f"{rows.sum():,}", *map(percent, recalls + shares)])
    return table
