"""Time and memory of `cascade build` on the camera task, report included, and the codec's share of the model's time.

`--copies 10` builds from ten random crops of each training photo.
"""

import json
import resource
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import RESULTS, save
from benchmarks.tasks import parser_for, tasks
from cascade_cli.processes import Command
from cascade_core.bundle import Bundle
from cascade_core.samples import list_images
from cascade_models.alternatives import network_of
from cascade_models.dataset import load_samples
from cascade_models.timing import measure, seconds_of


def write_crops(source: Path, target: Path, copies: int) -> None:
    rng = np.random.default_rng(0)
    for path in list_images(source):
        (folder := target / path.parent.name).mkdir(parents=True, exist_ok=True)
        with Image.open(path) as image:
            for copy in range(copies):
                side = int(min(image.size) * rng.uniform(0.6, 0.95))
                left, top = (int(rng.integers(length - side)) for length in image.size)
                image.crop((left, top, left + side, top + side)).save(folder / f"{copy}-{path.name}", quality=90)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--copies", type=int, default=1)
    args = parser.parse_args()
    task, output = tasks(args.shared, args.work)["camera"], args.work / f"timed-{args.copies}.cascade"
    if args.copies > 1:
        if not (crops := args.work / f"crops-{args.copies}").exists():
            write_crops(task.train, crops, args.copies)
        task = replace(task, train=crops)
    started = time.monotonic()
    with Command("build", *task.words(), "-o", output) as command:
        if command.wait(None):
            raise RuntimeError(command.log[-1])
    seconds, usage = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)

    bundle = Bundle.open(output)
    timing = measure(bundle, load_samples(task.test, bundle.manifest.input, bundle.labels, 50))
    levels = [attempt.level for attempt in bundle.default_point.attempts]
    earlier = RESULTS / "build_cost.json"
    rows = json.loads(earlier.read_text())["by_photos"] if earlier.exists() else {}
    rows[str(len(list_images(task.train)))] = {
        "seconds": seconds,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_mb": usage.ru_maxrss * 1024 / 1e6,
        "codec_over_model_by_attempt": (
            (timing.encode + timing.decode)[levels] / seconds_of(network_of(bundle).whole())
        ).tolist(),
    }
    save("build_cost", {"by_photos": rows})


if __name__ == "__main__":
    main()
