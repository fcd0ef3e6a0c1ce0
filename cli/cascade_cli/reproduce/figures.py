"""The paper's Figures 6 and 9, and the digits of its Table 4."""

from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from cascade_cli.reproduce import published
from cascade_cli.reproduce.results import Small
from cascade_cli.reproduce.tables import METHODS, sweeps
from cascade_core.interpreter import Array


def trade_off(results: Small, path: Path) -> None:
    """Plot the error against the time as the threshold varies. Times are relative, as the machines differ."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    whole, theirs = published.exits(results.experiment)[-1], published.thresholds(results.experiment).values()
    axes.plot([100 * row.ms / whole.ms for row in theirs], [row.error for row in theirs], "s:k", label="Paper")
    curves = {METHODS[name].replace("`", ""): sweep for name, sweep in sweeps(results).items()}
    for label, sweep in (curves | ({"Big-little": results.big_little} if results.big_little else {})).items():
        rows = sweep.thresholds.values()
        times = [100 * row.ms.value / results.uncut.ms.value for row in rows]
        axes.plot(times, [100 * row.error for row in rows], "o-", label=label)
    axes.axhline(100 * results.uncut.error, color="grey", linestyle="--", label="Uncut network here")
    axes.set(xlabel="Time a sample, as % of the uncut network's", ylabel="Test error, %")
    axes.set_xlim(left=0)
    axes.legend()
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "paper"}):  # the same results give the same file
        figure.savefig(path, metadata={"Date": None})


def contact_sheet(images: Array, rows: list[list[int | None]], path: Path) -> None:
    """Lay out grey images in a grid, with a blank for None."""
    blank = np.zeros_like(images[0, :, :, 0])
    Image.fromarray(np.block([[blank if at is None else images[at, :, :, 0] for at in row] for row in rows])).save(path)
