"""On-time answers as the offered load passes a worker's capacity. The worker has one core, and the load the other."""

import os
import time
from collections import Counter
from concurrent.futures import Future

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
from cascade_broker.messages import Answer, Request
from cascade_broker.uplink import Failure, Uplink
from cascade_core.bundle import Bundle

DEVICES, TIMEOUT = 20, 1.0


def offer(uplinks: list[Uplink], requests: list[Request], rate: float, seconds: float, pid: int) -> dict[str, object]:
    """Ask at a fixed rate, whatever comes back. Only answers that arrive during those seconds count."""
    outcomes: Counter[str] = Counter()
    latencies: list[float] = []
    memory: list[float] = []
    started = time.monotonic()

    def note(reply: Future[Answer | Failure], asked: float) -> None:
        outcome, now = reply.result(), time.monotonic()
        outcomes[outcome.reason if isinstance(outcome, Failure) else "answered"] += 1
        if isinstance(outcome, Answer) and now <= min(asked + TIMEOUT, started + seconds):
            latencies.append((now - asked) * 1000)

    for number in range(count := round(rate * seconds)):
        time.sleep(max(0, started + number / rate - time.monotonic()))
        request, now = requests[number % len(requests)], time.monotonic()
        reply = uplinks[number % DEVICES].ask(request.model, 1, request.payload, request.level, TIMEOUT)
        reply.add_done_callback(lambda reply, asked=now: note(reply, asked))
        if number % (count // 5) == count // 5 - 1:
            memory.append(resident_mb(pid))
    offered = count / (time.monotonic() - started)
    time.sleep(TIMEOUT)
    return {
        "offered_per_s": offered,
        "on_time_per_s": len(latencies) / seconds,
        "latency_ms_p99": percentile(latencies, 99),
        "outcomes": dict(outcomes),
        "worker_resident_mb": memory,
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="at each load, and three times as long at 3×")
    args = parser.parse_args()
    bundle = Bundle.open(args.bundle)
    with Rig() as rig:
        worker = rig.worker(args.bundle, "--threads", 1)
        requests = record_requests(rig, bundle, samples_of(bundle, args.data, 500))
        uplinks = [uplink_to(rig, bundle, f"load-{number}") for number in range(DEVICES)]
        pin(os.getpid(), CLIENT_CORE)  # with its children, the broker among them
        pin(worker.pid, SERVER_CORE)
        capacity = max(5 * len(requests) / saturate(uplinks[0], 5 * requests) for _ in range(3))
        assert rig.broker.process
        loads = {}
        for load in (0.5, 1, 1.5, 3):
            cpu, seconds = cpu_seconds(rig.broker.process.pid), args.seconds * (3 if load == 3 else 1)
            loads[f"{load}x"] = offer(uplinks, requests, load * capacity, seconds, worker.pid)
            spent = cpu_seconds(rig.broker.process.pid) - cpu
            loads[f"{load}x"]["broker_cpu_us_a_request"] = spent * 1e6 / (load * capacity * seconds)
    peak = max(capacity, *(each["on_time_per_s"] for each in loads.values()))
    share = loads["3x"]["on_time_per_s"] / peak
    save("overload", {"bundle": bundle.id, "peak_per_s": peak, "share_of_peak_at_3x": share, "loads": loads})


if __name__ == "__main__":
    main()
