"""Camera frames served for each CPU-second of the server: a cascade's worker against MLServer on the whole model.

Both are saturated, on one core, with the load on the other. MLServer's best setting counts.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

from PIL import Image

from benchmarks.harness import Rig, cpu_seconds, save
from benchmarks.workload import (
    CLIENT_CORE,
    SERVER_CORE,
    arguments,
    pin,
    record_requests,
    samples_of,
    saturate,
    uplink_to,
)
from cascade_broker.local import free_port, wait_for_port
from cascade_core.bundle import Bundle
from cascade_core.runner import Runner

PEER = Path(__file__).parent / "mlserver_peer"
JPEG_QUALITY = 60  # about the lowest that keeps within 1% disagreement
# One process avoids the copy to an inference worker. Batching spreads the cost of MLServer's own layers.
SETTINGS = {"in process": {}, "in process, batches of 8": {"max_batch_size": 8, "max_batch_time": 0.01}}
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(16 << 20), "MALLOC_TRIM_THRESHOLD_": str(32 << 20)}  # as a worker does


def start_mlserver(
    rig: Rig, environment: Path, model: Path, photos: Path, extra: dict[str, float]
) -> tuple[int, Callable[[int], list[int]]]:
    """Returns the server's process id, and a function that has it classify the first so many photos."""
    folder, port = Path(tempfile.mkdtemp(dir=rig.folder)), free_port()
    settings = {"host": "127.0.0.1", "grpc_port": port, "http_port": free_port(), "metrics_endpoint": None}
    (folder / "settings.json").write_text(json.dumps(settings | {"debug": False, "parallel_workers": 0}))
    described = {"name": "m", "implementation": "runtime.Classifier", "parameters": {"uri": str(model.resolve())}}
    (folder / "model-settings.json").write_text(json.dumps(described | extra))
    (folder / "runtime.py").symlink_to(PEER.resolve() / "runtime.py")
    server = subprocess.Popen(
        [environment / "bin/mlserver", "start", folder],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        env=os.environ | KEEP_MEMORY,
    )
    rig.callback(server.kill)
    assert wait_for_port(port, server), "MLServer did not start"
    command = [environment / "bin/python", PEER / "client.py", str(port), photos]
    client = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    rig.callback(client.kill)

    def classify(count: int) -> list[int]:
        print(count, file=client.stdin, flush=True)
        return json.loads(client.stdout.readline())

    classify(20)
    return server.pid, classify


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("model", type=Path, help="the .tflite that the bundle was built from, normalised for ImageNet")
    parser.add_argument("environment", type=Path, help="a virtual environment with mlserver, ai-edge-litert and pillow")
    parser.add_argument("--frames", type=int)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    bundle = Bundle.open(args.bundle)
    samples = samples_of(bundle, args.data, args.frames)
    with Rig() as rig:
        assert rig.broker.process
        (photos := rig.folder / "photos").mkdir()
        for number, sample in enumerate(samples):
            Image.fromarray(sample).save(photos / f"{number:06}.jpg", quality=JPEG_QUALITY)
        worker = rig.worker(args.bundle, "--threads", 1)
        requests, uplink = record_requests(rig, bundle, samples), uplink_to(rig, bundle)
        peers = {
            name: start_mlserver(rig, args.environment, args.model, photos, extra) for name, extra in SETTINGS.items()
        }
        servers = {"worker": worker.pid, **{name: pid for name, (pid, _) in peers.items()}}
        pin(os.getpid(), CLIENT_CORE)
        for pid in servers.values():
            pin(pid, SERVER_CORE)
        watched = servers | {"broker": rig.broker.process.pid}
        seconds: dict[str, list[float]] = {name: [] for name in watched}
        for _ in range(args.rounds):
            before = {name: cpu_seconds(pid) for name, pid in watched.items()}
            saturate(uplink, requests)
            classes = [classify(len(samples)) for _, classify in peers.values()]
            for name, pid in watched.items():
                seconds[name].append(cpu_seconds(pid) - before[name])
    front, back, never = Runner(bundle, 0), Runner(bundle, 1), (1.0,) * bundle.early_exits
    checked = range(0, len(samples), 10)
    agreed = sum(back.run(front.run(samples[n], never).tensor, never).guess.index == classes[0][n] for n in checked)
    cpu = {name: median(values) for name, values in seconds.items()}
    best = min(cpu[name] for name in peers)
    results = {
        "bundle": bundle.id,
        "frames": len(samples),
        "cascade_requests": len(requests),
        "of_which_audits": sum(request.background for request in requests),
        "mlserver_agreement_with_the_model": agreed / len(checked),
        "cpu_seconds": seconds,
        "frames_a_cpu_second": {name: len(samples) / cpu[name] for name in servers},
        "requests_a_cpu_second": {"worker": len(requests) / cpu["worker"], "mlserver": len(samples) / best},
        "ratio_by_frame": best / cpu["worker"],
        "ratio_by_frame_with_the_broker": best / (cpu["worker"] + cpu["broker"]),
        "ratio_by_request": best / cpu["worker"] * len(requests) / len(samples),
    }
    save("mlserver", results)


if __name__ == "__main__":
    main()
