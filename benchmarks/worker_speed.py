"""What the network and the worker add to the bare computation."""

import os
import time
from pathlib import Path
from statistics import median

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from benchmarks.harness import Rig, cpu_seconds, percentile, resident_mb, save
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
from cascade_broker.messages import Request
from cascade_core.bundle import Bundle
from cascade_core.interpreter import Array
from cascade_core.runner import Runner
from cascade_device import Device


def bare_seconds(model: bytes, tensors: list[Array], batch: int = 1) -> float:
    """A sample's time in a model alone: set the input, invoke, get the output."""
    interpreter = Interpreter(model_content=model, num_threads=1)
    [source], [sink] = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.resize_tensor_input(source["index"], (batch, *source["shape"][1:]))
    interpreter.allocate_tensors()
    batches = [np.concatenate(tensors[start : start + batch]) for start in range(0, len(tensors) - batch + 1, batch)]
    for inputs in (batches[:2], batches):  # the first pass warms up
        started = time.perf_counter()
        for value in inputs:
            interpreter.set_tensor(source["index"], value)
            interpreter.invoke()
            interpreter.get_tensor(sink["index"])
    return (time.perf_counter() - started) / (len(batches) * batch)


def batching(model: bytes) -> dict[str, float]:
    """Milliseconds a sample in the uncut model, by batch size. A bundle's stages are fixed at one sample."""
    shape = Interpreter(model_content=model).get_input_details()[0]["shape"]
    tensors = list(np.random.default_rng(0).normal(size=(32, *shape)).astype(np.float32))
    times = [{batch: bare_seconds(model, tensors, batch) for batch in (1, 4, 16)} for _ in range(3)]
    return {str(batch): median(each[batch] for each in times) * 1000 for batch in times[0]}


def throughput(rig: Rig, bundle: Bundle, pid: int, requests: list[Request], rounds: int) -> dict[str, float]:
    """The worker has one core, and the broker and the load the other. Rounds alternate with the bare interpreter."""
    runner, uplink = Runner(bundle, 1), uplink_to(rig, bundle)
    tensors = [runner.decode(request.payload, request.level) for request in requests]
    [stage] = bundle.stages_of(1)
    pin(pid, SERVER_CORE)
    assert rig.broker.process
    pin(rig.broker.process.pid, CLIENT_CORE)
    bare, served, cpu = [], [], cpu_seconds(pid)
    for _ in range(rounds):
        pin(os.getpid(), SERVER_CORE, children=False)
        bare.append(bare_seconds(bundle.parts[bundle.manifest.stages[stage].model], tensors))
        pin(os.getpid(), CLIENT_CORE, children=False)
        served.append(saturate(uplink, requests) / len(requests))
    return {
        "requests_a_round": len(requests),
        "bare_per_s": 1 / median(bare),
        "worker_per_s": 1 / median(served),
        "share_of_bare": median(b / s for b, s in zip(bare, served, strict=True)),
        "worker_cpu_ms_a_request": (cpu_seconds(pid) - cpu) * 1000 / (rounds * len(requests)),
        "worker_resident_mb": resident_mb(pid),
    }


def overhead(rig: Rig, bundle: Bundle, samples: list[Array], rounds: int) -> dict[str, float]:
    """`classify` with threshold 1, against the same stages and codec calls made in one process."""
    front, back, attempts = Runner(bundle, 0), Runner(bundle, 1), bundle.default_point.attempts
    never = (1.0,) * bundle.early_exits
    direct, remote, asked = [], [], []
    with Device(bundle, rig.url, "timed", state_dir=False) as device:
        assert device.wait_for_worker(30)
        for _ in range(rounds):
            for sample in samples:
                started = time.perf_counter()
                tensor = front.run(sample, never).tensor
                asked.append(0)
                for attempt in attempts:
                    guess = back.run(back.decode(front.encode(tensor, attempt.level), attempt.level), never).guess
                    asked[-1] += 1
                    if guess.confidence >= attempt.accept:
                        break
                direct.append((time.perf_counter() - started) * 1000)
            for sample in samples:
                started = time.perf_counter()
                result = device.classify(sample, threshold=1)
                remote.append((time.perf_counter() - started) * 1000)
                assert result.source == "remote", result.reason
            time.sleep(0.05)  # so that publishing the last results does not slow the next baseline
    added = [(over - alone) / count for over, alone, count in zip(remote, direct, asked, strict=True)]
    return {
        "frames": len(added),
        "in_process_ms": median(direct),
        "over_mqtt_ms": median(remote),
        "added_ms_an_offload": median(added),
        "added_ms_p95": percentile(added, 95),
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--model", type=Path, help="the uncut .tflite, to time it in batches")
    args = parser.parse_args()
    bundle = Bundle.open(args.bundle)
    samples = samples_of(bundle, args.data, 800)
    with Rig() as rig:
        worker = rig.worker(args.bundle, "--threads", 1)
        requests = record_requests(rig, bundle, samples)
        offload = overhead(rig, bundle, samples[::8], args.rounds)
        with Rig() as other:  # before anything is held to a core
            other.worker(args.bundle)
            uplink = uplink_to(other, bundle)
            all_cores = median(2 * len(requests) / saturate(uplink, requests * 2) for _ in range(args.rounds))
        served = throughput(rig, bundle, worker.pid, requests * 2, args.rounds) | {"on_all_cores_per_s": all_cores}
    batches = {"uncut_ms_by_batch": batching(args.model.read_bytes())} if args.model else {}
    save(f"worker_speed_{args.bundle.stem}", {"bundle": bundle.id, "offload": offload, "throughput": served, **batches})


if __name__ == "__main__":
    main()
