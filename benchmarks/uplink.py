"""Request bytes a frame at no more than 1% disagreement, for a cascade and its alternatives.

Each method is fitted and certified on the training samples, and then runs the test samples through `cascade device`,
Mosquitto and `cascade worker`, under default settings.
"""

import json
from pathlib import Path

import numpy as np

from benchmarks.harness import RESULTS, Rig, results_of, save
from benchmarks.tasks import Loaded, parser_for, tasks
from cascade_core.bundle import Bundle
from cascade_core.manifest import Level
from cascade_models.alternatives import JPEGS, upload
from cascade_models.options import Options

QUALITIES = [level.quality for level in JPEGS]
UPLOADS = {
    "jpeg": [JPEGS],
    "downscaled_jpeg": [[Level("jpeg", quality=q, scale=scale) for q in QUALITIES] for scale in (0.85, 0.7, 0.5)],
    "webp": [[Level("webp", quality=q, scale=scale) for q in QUALITIES] for scale in (1, 0.7)],
}
BUILDS = {"cascade": [], "exit_and_jpeg": ["--payload", "image"], "paper": ["--method", "paper"]}


def bundle_for(method: str, task: Loaded) -> Path:
    path = task.path(method)
    if method in BUILDS:
        task.task.build(path, *BUILDS[method])
    elif not path.exists():
        upload(task.network, task.parts.certify, task.full("certify"), Options(), UPLOADS[method]).bundle.save(path)
    return path


def run(path: Path, task: Loaded) -> dict[str, object]:
    bundle = Bundle.open(path)
    with Rig() as rig:
        rig.worker(path, "--threads", 1)
        meter, link = rig.meter(), rig.link()
        # The timeout is long so that a busy machine cannot turn a frame into a fallback.
        results = results_of(rig.device(path, "--source", task.task.test, "--timeout-ms", 60_000, url=link.url), 3600)
        meter.settle()
    truth = task.full("test").argmax(axis=1)
    said = np.array([result["index"] for result in sorted(results, key=lambda result: result["seq"])])
    if len(said) != len(truth) or any(result["source"] == "fallback" for result in results):
        raise RuntimeError("a frame was lost or fell back")
    levels = [bundle.manifest.cuts[0].levels[attempt.level] for attempt in bundle.default_point.attempts]
    return {
        "frames": len(said),
        "levels": [f"{v.kind} q{v.quality} ×{v.scale:g}" if v.quality else v.kind for v in levels],
        "device_share": bundle.manifest.device_share,
        "disagreement": np.mean(said != truth),
        "accuracy": np.mean(said == task.test.labels),
        "base_accuracy": np.mean(truth == task.test.labels),
        "local_share": np.mean([result["source"] == "local" for result in results]),
        "requests_per_frame": meter.requests / len(said),
        "request_bytes_per_frame": meter.bytes / len(said),
        "payload_bytes_per_frame_without_audits": np.mean([result.get("sent_bytes", 0) for result in results]),
        "wire_bytes_per_frame": (link.bytes_up + link.bytes_down) / len(said),
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("task", help="camera, mobilenet_uint8, resnet8_float, resnet8_int8 or resnet50")
    parser.add_argument("--methods", nargs="+", choices=[*BUILDS, *UPLOADS], default=[*BUILDS, *UPLOADS])
    args = parser.parse_args()
    task, name = Loaded(args.task, tasks(args.shared, args.work)[args.task], args.work), f"uplink_{args.task}"
    earlier = RESULTS / f"{name}.json"
    rows = json.loads(earlier.read_text())["methods"] if earlier.exists() else {}
    for method in args.methods:
        rows[method] = run(bundle_for(method, task), task)
        save(name, {"methods": rows})


if __name__ == "__main__":
    main()
