"""Mean latency over the paper's six links, with ResNet-50 on the worker and an emulated slow device.

Frames go through `Device`, a shaping proxy, Mosquitto and `cascade worker`. The device's inference and coding count
ten times. Test photos are grouped by the way they take (exit and attempts), a few of each group are timed, and the
means are weighted by the groups' sizes. Run it first with `--prepare`, which needs no quiet machine.
"""

import pickle
from pathlib import Path

import numpy as np
from scipy.stats import gmean

from benchmarks.harness import Rig, save
from benchmarks.tasks import Loaded, parser_for, tasks
from benchmarks.uplink import bundle_for
from cascade_core.bundle import Bundle
from cascade_device import Device
from cascade_models.alternatives import all_local
from cascade_models.dataset import Samples
from cascade_models.loading import ModelFiles, load_little
from cascade_models.options import PAPER_LINKS
from cascade_models.timing import Prices, measure
from cascade_models.trial import Outcomes, Trial

SLOWDOWN = 10
BUILT_FOR = "10Mbit,50ms"
SAMPLED = {"jpeg": 150, "cascade": 700}  # photos that are grouped, where `uplink` has run all of them
TIMED_FRAMES = 14  # on each link, shared out among the groups that use it


def bundles(task: Loaded, little: ModelFiles) -> dict[str, Path]:
    flags = ["--little", little.path, "--little-labels", little.labels, "--little-normalize", little.normalize]
    task.task.build(task.path("little"), *flags, "--link", BUILT_FOR)
    for name, network in (("all_local", task.network), ("little_alone", load_little(little, task.network))):
        if not task.path(name).exists():
            all_local(network).save(task.path(name))
    paths = {name: task.path(name) for name in ("little", "all_local", "little_alone")}
    return paths | {name: bundle_for(name, task) for name in ("cascade", "jpeg")}


def drawn(count: int, total: int) -> np.ndarray:
    return np.linspace(0, total - 1, count).astype(int)


def outcomes(name: str, path: Path, task: Loaded, part: str) -> Outcomes:
    cache = path.with_suffix(f".{part}.pickle")
    if not cache.exists():
        bundle, samples, full = Bundle.open(path), task.samples(part), task.full(part)
        if count := SAMPLED.get(name):
            rows = drawn(count, len(samples))
            samples, full = samples.take(rows), full[rows]
        trial = Trial(bundle, samples, None if name == "little_alone" else full)
        cache.write_bytes(pickle.dumps(trial.outcomes(bundle.default_point)))
    return pickle.loads(cache.read_bytes())


def time_links(path: Path, photos: Samples, ways: Outcomes) -> list[float]:
    attempts = np.zeros(len(ways.exit), int)
    for request in ways.requests:
        attempts[request.samples] += 1
    groups = [
        np.flatnonzero((ways.exit == e) & (attempts == a))
        for e, a in sorted(set(zip(ways.exit, attempts, strict=True)))
    ]
    with Rig() as rig:
        if ways.requests:
            rig.worker(path, "--threads", 1)
        proxy = rig.link()
        device = rig.enter_context(Device(path, proxy.url, "timed", config={"audit_share": 0}, state_dir=False))
        device.wait_for_worker(30 if ways.requests else 0)

        def mean_ms(rows: np.ndarray, count: int) -> float:
            by_size = rows[np.argsort(ways.bytes[rows], kind="stable")]
            chosen = by_size[((np.arange(count) + 0.5) / count * len(rows)).astype(int)]
            results = [device.classify(photos[row], timeout=30) for row in chosen]
            if any(result.source == "fallback" for result in results):
                raise RuntimeError("a frame fell back")
            return float(np.mean([result.latency_ms + (SLOWDOWN - 1) * result.local_ms for result in results]))

        for rows in groups:  # warms the codec and the worker
            mean_ms(rows, 1)
        local = sum(len(rows) * mean_ms(rows, 30) for rows in groups if ways.local[rows[0]])
        totals = []
        for link in PAPER_LINKS:
            proxy.kbits, proxy.delay_ms = link.bits_per_second / 1000, link.round_trip * 500
            sent = [rows for rows in groups if not ways.local[rows[0]]]
            counts = [max(2, TIMED_FRAMES * len(rows) // sum(map(len, sent))) for rows in sent]
            totals.append(local + sum(len(rows) * mean_ms(rows, n) for rows, n in zip(sent, counts, strict=True)))
    return [total / len(attempts) for total in totals]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--prepare", action="store_true", help="build the bundles and group the photos, and stop")
    args = parser.parse_args()
    known = tasks(args.shared, args.work)
    task = Loaded("resnet50", known["resnet50"], args.work)
    paths = bundles(task, known["camera"].files)
    ways = {(n, part): outcomes(n, path, task, part) for n, path in paths.items() for part in ("certify", "test")}
    if args.prepare:
        return
    rows, truth = {}, task.full("test").argmax(axis=1)
    for name, path in paths.items():
        timing, tested = measure(Bundle.open(path), task.test), ways[name, "test"]
        predicted = [
            1000 * Prices.of_latency(link, SLOWDOWN).of_frames(timing, ways[name, "certify"]).mean()
            for link in PAPER_LINKS
        ]
        measured = time_links(path, task.test.take(drawn(len(tested.exit), len(task.test))), tested)
        rows[name] = {
            "disagreement": np.mean(tested.index != truth) if name not in SAMPLED else None,
            "local_share": tested.local.mean(),
            "mean_ms": measured,
            "predicted_ms": predicted,
            "worst_prediction_error": np.abs(np.divide(predicted, measured) - 1).max(),
        }
    better = np.minimum(rows["all_local"]["mean_ms"], rows["jpeg"]["mean_ms"])
    for row in rows.values():
        row["speed_up_over_the_better_alternative"] = gmean(better / row["mean_ms"])
    save("latency", {"slowdown": SLOWDOWN, "links": list(map(str, PAPER_LINKS)), "methods": rows})


if __name__ == "__main__":
    main()
