"""Rewrites the tables of docs/benchmarks.md, and the README's plot, from the committed results."""

import json
import re
from collections.abc import Iterable
from typing import Any

from matplotlib.figure import Figure

from benchmarks.harness import RESULTS

DOCS = RESULTS.parents[1] / "docs"
TASKS = {
    "camera": "MobileNetV2, float (the camera task)",
    "mobilenet_uint8": "MobileNetV2, uint8",
    "resnet50": "ResNet-50",
    "resnet8_float": "ResNet-8, float, on CIFAR-10",
    "resnet8_int8": "ResNet-8, int8, on CIFAR-10",
}
METHODS = {
    "cascade": "Cascade",
    "exit_and_jpeg": "Cascade, `--payload image`",
    "webp": "Send WebP",
    "downscaled_jpeg": "Send a downscaled JPEG",
    "jpeg": "Send a JPEG",
    "paper": "The paper's method",
    "little": "Cascade, `--little`",
    "little_alone": "The little model alone",
    "all_local": "All on the device",
}


def read(name: str) -> Any:
    return json.loads((RESULTS / f"{name}.json").read_text())


def table(heading: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] + ["--:"] * (len(heading) - 1), *rows])


def request_bytes(rows: Any, method: str) -> float:
    """An alternative would have neither our header nor our audits, so only its payloads count."""
    is_ours = METHODS[method].startswith("Cascade")
    return rows[method]["request_bytes_per_frame" if is_ours else "payload_bytes_per_frame_without_audits"]


def uplink(task: str) -> str:
    rows = read(f"uplink_{task}")["methods"]

    def cells(method: str) -> list[str]:
        row, size = rows[method], request_bytes(rows, method)
        setting = f" ({row['levels'][0].removesuffix(' ×1')})" * METHODS[method].startswith("Send")
        shares = [f"{row['disagreement']:.2%}", f"{row['accuracy']:.1%}", f"{row['local_share']:.0%}"]
        ratio = request_bytes(rows, "jpeg") / size
        return [
            METHODS[method] + setting,
            *shares,
            f"{size:,.0f}",
            f"{ratio:.3g}×",
            f"{row['wire_bytes_per_frame']:,.0f}",
        ]

    heading = ["", "Disagrees", "Accuracy", "Local", "Request bytes", "Under JPEG", "All bytes"]
    title = f"**{TASKS[task]}**. The full model's accuracy is {rows['cascade']['base_accuracy']:.1%}."
    return f"{title}\n\n{table(heading, (cells(method) for method in METHODS if method in rows))}"


def latency() -> str:
    found = read("latency")
    rows = [
        [
            METHODS[method],
            *(f"{value:.0f}" for value in row["mean_ms"]),
            f"{row['speed_up_over_the_better_alternative']:.2f}×",
            f"{row['worst_prediction_error']:.0%}",
        ]
        for method, row in found["methods"].items()
    ]
    return table(
        ["Mean ms", *(link.replace(",", ", ") for link in found["links"]), "Speed-up", "Prediction off by"], rows
    )


def bound() -> str:
    rows = [
        [f"{case['budget']:.1%}", f"{case['samples']:,}"]
        + [f"{case[key]:.1%}" for key in ("over_budget", "nothing_certified", "mean_local_share")]
        for case in read("bound")["cases"]
    ]
    return table(["Budget", "Certifying samples", "Pool over budget", "Nothing certified", "Mean local share"], rows)


def build_cost() -> str:
    rows = [
        [
            f"{int(count):,}",
            *(f"{row[key]:,.0f}" for key in ("seconds", "cpu_seconds", "peak_mb")),
            ", ".join(f"{share:.0%}" for share in row["codec_over_model_by_attempt"]),
        ]
        for count, row in read("build_cost")["by_photos"].items()
    ]
    return table(["Photos", "Seconds", "CPU seconds", "Peak MB", "Codec over model, by attempt"], rows)


def interfaces() -> str:
    def text(seconds: float) -> str:
        return f"{seconds:.2f} s" if seconds >= 0.1 else f"{1000 * seconds:.2g} ms"

    found = read("interfaces")
    tables = [
        table(["", *sizes.split(" / ")], ([name, *map(text, pair)] for name, pair in rows.items()))
        for sizes, rows in found["seconds"].items()
    ]
    helps = "`cascade --help` takes {}, and `cascade build --help` {}.".format(*map(text, found["help"].values()))
    return "\n\n".join([helps, *tables])


def plot() -> None:
    rows = read("uplink_camera")["methods"]
    methods = [method for method in reversed(METHODS) if method in rows]
    figure = Figure((7, 2.6), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [METHODS[method].replace("`", "") for method in methods],
        [request_bytes(rows, method) for method in methods],
        color=["#1f77b4" if METHODS[method].startswith("Cascade") else "#b5bec8" for method in methods],
    )
    axes.bar_label(bars, fmt="{:,.0f}", padding=3)
    axes.set_xlabel("Request bytes a frame, each certified for 1% disagreement")
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "uplink.png", dpi=110)


def main() -> None:
    makers = {
        "uplink": lambda: "\n\n".join(map(uplink, TASKS)),
        "latency": latency,
        "bound": bound,
        "build": build_cost,
        "interfaces": interfaces,
    }
    page = DOCS / "benchmarks.md"
    marked = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
    page.write_text(marked.sub(lambda found: f"{found[1]}{makers[found[2]]()}\n{found[3]}", page.read_text()))
    plot()


if __name__ == "__main__":
    main()
