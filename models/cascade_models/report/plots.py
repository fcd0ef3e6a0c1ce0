"""The report's plots, as SVG."""

import io

from matplotlib.figure import Figure

from cascade_models.report.comparison import Comparison


def trade_off(comparison: Comparison) -> bytes:
    figure = Figure((5.6, 3.6), layout="constrained")
    axes, trial = figure.subplots(), comparison.trial
    ladder = [point for point in trial.bundle.manifest.points if point.max_disagreement]
    axes.plot(
        [100 * point.disagreement for point in ladder],
        [point.bytes_per_frame for point in ladder],
        "o-",
        color="#9db8d2",
        label="Its other operating points",
    )
    for row, marker in zip(comparison.rows, "*sD^", strict=False):
        axes.plot(
            100 * row.figures.disagreement,
            row.figures.bytes_per_frame,
            marker,
            markersize=9,
            label=row.name,
            clip_on=False,
        )
    axes.set_yscale("symlog", linthresh=10)
    axes.set(xlabel="Disagreement with the full model (%)", ylabel="Request bytes a frame", ylim=(0, None))
    axes.legend(fontsize=8)
    return _svg(figure)


def cuts(comparison: Comparison) -> bytes:
    figure = Figure((5.6, 3.6), layout="constrained")
    axes, network, manifest = figure.subplots(), comparison.network, comparison.trial.bundle.manifest
    shares, sizes = [100 * site.macs / network.macs for site in network.sites], [s.tensor.nbytes for s in network.sites]
    axes.plot(shares, sizes, ".-", color="#9db8d2", linewidth=0.8, label="Possible cuts, uncompressed")
    axes.axhline(comparison.upload.figures.bytes_per_frame, color="C2", label=comparison.upload.name)
    if manifest.cuts:
        sent = [manifest.cuts[0].levels[attempt.level].bytes for attempt in comparison.point.attempts]
        axes.plot([100 * manifest.device_share] * len(sent), sent, "*", markersize=9, label="The cascade's requests")
    axes.set(xlabel="Multiply-adds on the device (%)", ylabel="Bytes", yscale="log")
    axes.legend(fontsize=8)
    return _svg(figure)


def _svg(figure: Figure) -> bytes:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
