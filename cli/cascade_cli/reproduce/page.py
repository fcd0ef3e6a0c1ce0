"""Writes results as a page. `python -m cascade_cli.reproduce.page RESULTS_FOLDER PAGE` makes `docs/paper.md`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import jinja2

from cascade_cli.reproduce import cells, figures, published, results, tables
from cascade_cli.reproduce.results import Results, Small


def render(experiments: Sequence[Results]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("cascade_cli.reproduce"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return templates.get_template("page.md").render(
        experiments=experiments, tables=tables, cells=cells, published=published
    )


def write(experiments: Sequence[Results], path: Path) -> None:
    """Write the page, and its figures beside it."""
    path.write_text(render(experiments), encoding="utf-8")
    for experiment in experiments:
        if isinstance(experiment, Small):
            figures.trade_off(experiment, path.with_name(f"paper-{experiment.experiment}.svg"))


def committed(folder: Path) -> list[Results]:
    return [results.load(folder / f"paper-{name}.json") for name in published.EXITS]


if __name__ == "__main__":
    write(committed(Path(sys.argv[1])), Path(sys.argv[2]))
