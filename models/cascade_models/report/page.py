"""The report as one HTML page that loads nothing from elsewhere."""

import base64
import io
from importlib.resources import files

import numpy as np
from jinja2 import Environment
from PIL import Image

from cascade_core.interpreter import Array
from cascade_models.report import plots, tables
from cascade_models.report.comparison import Comparison
from cascade_models.trial import Outcomes, Trial

_EXAMPLES = 8


def render(comparison: Comparison, title: str, command: str, notes: list[str]) -> str:
    trial = comparison.trial
    outcomes = trial.outcomes(comparison.point)
    template = Environment(autoescape=True).from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        title=title,
        verdict=comparison.verdict(command).split("`"),
        notes=notes,
        comparison=comparison,
        bundle=trial.bundle,
        is_labelled=trial.samples.labels is not None,
        alternatives=tables.alternatives(comparison),
        latencies=tables.latencies(comparison),
        ladder=tables.ladder(trial.bundle),
        stages=tables.stages(trial.bundle),
        classes=tables.classes(trial, outcomes),
        trade_off=_uri("svg+xml", plots.trade_off(comparison)),
        cuts=_uri("svg+xml", plots.cuts(comparison)),
        examples=_examples(trial, outcomes) if trial.samples.spec.is_image else {},
    )


def _examples(trial: Trial, outcomes: Outcomes) -> dict[str, list[tuple[str, str]]]:
    labels, agrees = trial.bundle.labels, outcomes.index == trial.truth
    groups = {f"Exit {n}": agrees & (outcomes.exit == n) for n in range(trial.bundle.early_exits + 1)}
    groups["Where the cascade disagrees with the full model"] = ~agrees

    def example(row: int) -> tuple[str, str]:
        other = "" if agrees[row] else f", not {labels[trial.truth[row]]}"
        return _thumbnail(trial.samples[row]), labels[outcomes.index[row]] + other

    rng = np.random.default_rng(0)
    drawn = {name: rng.permutation(np.flatnonzero(rows))[:_EXAMPLES] for name, rows in groups.items()}
    return {name: list(map(example, rows)) for name, rows in drawn.items() if len(rows)}


def _thumbnail(pixels: Array) -> str:
    image, buffer = Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels), io.BytesIO()
    image.thumbnail((128, 128))
    image.save(buffer, "jpeg", quality=85)
    return _uri("jpeg", buffer.getvalue())


def _uri(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
