"""Our counterparts of the paper's tables, in Markdown."""

from collections.abc import Sequence

from cascade_cli.reproduce import published
from cascade_cli.reproduce.cells import estimate, percent, points, speed_up, table
from cascade_cli.reproduce.intervals import Mean
from cascade_cli.reproduce.published import HEADLINE_LINK, HEADLINE_THRESHOLD, LINKS, Printed
from cascade_cli.reproduce.results import Distributed, MethodName, Offloaded, Results, Row, Small, Sweep

METHODS: dict[MethodName, str] = {"paper": "Its method here", "joint": "Its method, `--joint`", "ours": "Our method"}
_TITLES = {"mnist": "MNIST", "cifar10": "CIFAR-10"}
_HEADLINE = LINKS.index(HEADLINE_LINK)


def sweeps(results: Results) -> dict[MethodName, Sweep]:
    if isinstance(results, Distributed):
        return results.sweeps
    return {name: method.sweep for name, method in results.methods.items()}


def summary(experiments: Sequence[Results]) -> str:
    rows = []
    for results in experiments:
        last = published.exits(results.experiment)[-1]
        threshold = HEADLINE_THRESHOLD[results.experiment]
        if isinstance(results, Small):
            title, printed = _TITLES[results.experiment], published.thresholds(results.experiment)[threshold]
            chosen = [results.methods["paper"].chosen, results.best]
            rows.append([f"{title}: error of the full network", f"{last.error}%", *[percent(results.uncut.error)] * 2])
            gains = [f"{last.ms / printed.ms:.2f}×", *(speed_up(results.uncut.ms, each.ms) for each in chosen)]
            losses = [f"{printed.error - last.error:+.2f}", *(points(each.added_error) for each in chosen)]
            rows += [[f"{title}: speed-up", *gains], [f"{title}: error added, in points", *losses]]
        else:
            ways = results.offloaded["early-chosen"], results.offloaded["early-ours"]
            whole = results.offloaded["float32"].ms[_HEADLINE]
            gain = published.CLOUD_MS[_HEADLINE] / published.CUT_MS["early"][threshold][_HEADLINE]
            loss = published.CUT_ERRORS["early"][threshold][1] - last.top5_error
            gains = [f"{gain:.2f}×", *(speed_up(whole, way.ms[_HEADLINE]) for way in ways)]
            losses = [f"{loss:+.2f}", *(points(way.added_top5_error) for way in ways)]
            rows.append(["ImageNet scale, emulated, 10 Mbit/s and 10 ms: speed-up over the float32 input", *gains])
            rows.append(["ImageNet scale: top-5 error added, in points", *losses])
    return table(["", "Paper", METHODS["paper"], METHODS["ours"]], rows)


def exits(results: Results) -> str:
    """Tables 2, 7 and 9."""
    first = int(isinstance(results, Distributed))  # It has no exit on the input, which the paper numbers 0.
    columns = {name: sweep.exits for name, sweep in sweeps(results).items()}
    return _errors_and_times(results, "Exit", dict(enumerate(published.exits(results.experiment), first)), columns)


def thresholds(results: Results) -> str:
    """Tables 3, 8 and 10."""
    columns = {name: list(sweep.thresholds.values()) for name, sweep in sweeps(results).items()}
    return _errors_and_times(results, "Threshold", published.thresholds(results.experiment), columns)


def _errors_and_times(
    results: Results, title: str, printed: dict[float, Printed], columns: dict[MethodName, list[Row]]
) -> str:
    whole = published.exits(results.experiment)[-1].ms
    rows = [
        [
            key,
            _cell(results, theirs.error / 100, theirs.top5_error / 100, f"{theirs.ms:g}", theirs.ms / whole),
            *(_measured(results, row) for row in ours),
        ]
        for (key, theirs), *ours in zip(printed.items(), *columns.values(), strict=True)
    ]
    return table([title, "Paper", *(METHODS[name] for name in columns)], rows)


def _measured(results: Results, row: Row) -> str:
    return _cell(results, row.error, row.top5_error, estimate(row.ms), row.ms.value / results.uncut.ms.value)


def _cell(results: Results, error: float, top5_error: float, ms: str, relative: float) -> str:
    top5 = f" / {percent(top5_error)}" if isinstance(results, Distributed) else ""
    return f"{percent(error)}{top5}, {ms} ms ({percent(relative, 0)})"


def chosen(results: Small) -> str:
    titled = [(METHODS[name], method.chosen) for name, method in results.methods.items()]
    rows = [
        [
            title,
            ", ".join(f"{threshold:.6g}" for threshold in each.thresholds),
            ", ".join(percent(share, 0) for share in each.shares),
            percent(each.error),
            estimate(each.ms),
        ]
        for title, each in [*titled, (f"{METHODS['ours']}, best exits", results.best)]
    ]
    uncut = ["Uncut network", "", "", percent(results.uncut.error), estimate(results.uncut.ms)]
    return table(["", "Thresholds", "Answered by each exit", "Test error", "ms"], [uncut, *rows])


def typical(results: Small) -> str:
    """Table 4."""
    rows = [
        [number, *("none" if row is None else row for row in by_class)]
        for number, by_class in enumerate(results.methods["paper"].shares.typical)
    ]
    return table(["Exit", *map(str, range(10))], rows)


def by_class(results: Small) -> str:
    """Table 5."""
    rows: list[list[object]] = []
    for number, theirs in enumerate(published.BY_CLASS):
        rows.append([number, "Paper", *(f"{share:.1f}" for share in theirs)])
        for name in ("paper", "ours"):
            rows.append(["", METHODS[name], *(f"{100 * x:.1f}" for x in results.methods[name].shares.by_class[number])])
    return table(["Exit", "", *map(str, range(10))], rows)


def totals(results: Small) -> str:
    """Table 6."""
    rows = [
        [number, percent(theirs / 100), *(percent(method.shares.total[number]) for method in results.methods.values())]
        for number, theirs in enumerate(published.TOTAL)
    ]
    return table(["Exit", "Paper", *(METHODS[name] for name in results.methods)], rows)


def from_scratch(results: Small) -> str:
    """Table 7's second column."""
    pairs = enumerate(zip(published.FROM_SCRATCH, results.from_scratch, strict=True), 1)
    return table(["Exit", "Paper", "Here"], [[n, f"{theirs}%", percent(ours)] for n, (theirs, ours) in pairs])


def big_little(results: Small) -> str:
    """The points of Figure 9."""
    rows = results.big_little.thresholds.items() if results.big_little else ()
    return table(["Threshold", "Big-little"], [[key, _measured(results, row)] for key, row in rows])


def jpeg_gain(results: Distributed) -> Mean:
    return results.offloaded["early-ours"].ms[_HEADLINE].over(results.offloaded["jpeg"].ms[_HEADLINE])


def whole_network(results: Distributed) -> str:
    """Table 11."""
    rows = [
        _printed_link_row("Paper: float32 input", published.CLOUD_MS, published.exits("imagenet")[-1]),
        _link_row("Float32 input", results.offloaded["float32"]),
        _link_row("JPEG", results.offloaded["jpeg"]),
    ]
    return table(_LINK_HEADER, rows)


def cut(results: Distributed, place: str) -> str:
    """Tables 12 and 13."""
    rows = []
    for threshold, times in published.CUT_MS[place].items():
        error, top5_error = published.CUT_ERRORS[place][threshold]
        rows.append(_printed_link_row(f"Paper, t = {threshold}", times, Printed(error, 0, top5_error)))
        rows.append(_link_row(f"{METHODS['paper']}, t = {threshold}", results.offloaded[f"{place}-{threshold}"]))
    rows.append(_link_row(f"{METHODS['paper']}, t from validation", results.offloaded[f"{place}-chosen"]))
    if ours := results.offloaded.get(f"{place}-ours"):
        rows.append(_link_row(METHODS["ours"], ours))
    return table(_LINK_HEADER, rows)


_LINK_HEADER = [
    "",
    "Error",
    "Local",
    "KB a frame",
    *(f"{link.mbits} Mbit/s, {link.round_trip_ms} ms" for link in LINKS),
]


def _link_row(title: str, way: Offloaded) -> list[str]:
    errors = f"{percent(way.error)} / {percent(way.top5_error)}"
    return [title, errors, percent(way.local_share, 0), f"{way.bytes_per_frame / 1000:.1f}", *map(estimate, way.ms)]


def _printed_link_row(title: str, times: Sequence[int], errors: Printed) -> list[str]:
    return [title, f"{errors.error:.2f}% / {errors.top5_error:.2f}%", "", "", *(f"{ms:,}" for ms in times)]
