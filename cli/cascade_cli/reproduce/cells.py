"""How figures are written in the tables."""

from collections.abc import Iterable, Sequence
from math import floor, log10

from cascade_cli.reproduce.intervals import Interval, Mean


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def percent(share: float, decimals: int = 2) -> str:
    return f"{100 * share:.{decimals}f}%"


def estimate(mean: Mean) -> str:
    """Three significant digits, and the margin to the same decimal."""
    decimals = max(0, 2 - floor(log10(mean.value)))
    return f"{mean.value:,.{decimals}f} ± {mean.margin:,.{decimals}f}"


def points(interval: Interval) -> str:
    text = "{:+.2f} ({:+.2f} to {:+.2f})".format(*(100 * x for x in (interval.value, interval.low, interval.high)))
    return text.replace("-", "−")


def speed_up(base: Mean, faster: Mean) -> str:
    return f"{estimate(base.over(faster))}×"
