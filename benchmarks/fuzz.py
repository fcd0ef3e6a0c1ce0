"""Mutated messages at each parser and at a running device and worker, and bombs under a memory cap."""

import argparse
import io
import resource
import struct
import time
import zipfile
import zlib

import numpy as np
import psutil

from benchmarks.harness import Rig, cpu_seconds, resident_mb, save, wait_until
from cascade_broker import messages, reports
from cascade_broker.connection import Connection
from cascade_broker.messages import Request
from cascade_broker.settings import BrokerSettings
from cascade_core.bundle import MANIFEST
from tests.support.bundles import toy_bundle, toy_images
from tests.support.fuzzing import fuzz_fleet, fuzz_parsers

HEADROOM_MB = 100


def bundle_bombs() -> dict[str, bytes]:
    """A gigabyte of zeros in a zip: declared, or with its size falsified."""
    with (
        zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open(MANIFEST, "w") as part,
    ):
        for _ in range(1024):
            part.write(bytes(1 << 20))
    bomb = buffer.getvalue()
    return {"declared": bomb, "falsified": bomb.replace(struct.pack("<I", 1 << 30), struct.pack("<I", 1000))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=100_000)
    count = parser.parse_args().messages
    bundle, results, replies = toy_bundle(), [], []
    with Rig() as rig:
        path, source, folder = rig.folder / "toy.cascade", rig.folder / "frames.npz", rig.folder / "served"
        bundle.save(path)
        folder.mkdir()
        np.savez(source, x=toy_images(100))
        fuzzer = rig.enter_context(Connection(BrokerSettings.parse(rig.url, max_message_bytes=64 << 20)))
        fuzzer.subscribe(
            fuzzer.topics.result("cam"), lambda _, data: results.append(reports.decode(reports.Result, data))
        )
        fuzzer.subscribe(fuzzer.topics.reply("bomber"), lambda _, data: replies.append(messages.decode_reply(data)))
        worker = rig.worker(path, folder, "--id", "w")
        device = rig.device(path, "--source", source, "--loop", "--fps", 200, "--quiet", "--id", "cam")
        processes = {"worker": worker, "device": device}

        def await_remote_answer() -> None:
            seen = len(results)
            wait_until(lambda: any(result.source == "remote" for result in results[seen:]), 60)

        await_remote_answer()
        for process in processes.values():
            cap = psutil.Process(process.pid).memory_info().data + HEADROOM_MB * 10**6
            resource.prlimit(process.pid, resource.RLIMIT_DATA, (cap, cap))
        before = {name: resident_mb(process.pid) for name, process in processes.items()}
        for _ in fuzz_fleet(fuzzer, bundle, "cam", "w", count):
            time.sleep(0.005)
        await_remote_answer()

        bombs = {}
        for name, payload in {"1 GB inflated": zlib.compress(bytes(10**9)), "60 MB message": bytes(60 * 10**6)}.items():
            cpu, seen = cpu_seconds(worker.pid), len(replies)
            data = messages.encode(Request(1, bundle.model_hash(1), 1, 0, 60_000, payload))
            assert fuzzer.deliver(fuzzer.topics.request("w", "bomber"), data).result(60)
            wait_until(lambda seen=seen: len(replies) > seen)
            for topic in (fuzzer.topics.reply("cam"), fuzzer.topics.config(), fuzzer.topics.worker_status("ghost")):
                assert fuzzer.deliver(topic, data).result(60)
            await_remote_answer()
            bombs[name] = {"reply": replies[-1].why.name, "worker_cpu_s": cpu_seconds(worker.pid) - cpu}
        for name, bomb in bundle_bombs().items():
            started = time.monotonic()
            (folder / f"{name}.cascade").write_bytes(bomb)
            line = worker.wait_for(f"skipped '{name}.cascade'")
            bombs[f"bundle, {name}"] = {
                "said": line.rpartition("bundle (")[2],
                "with_scans_s": time.monotonic() - started,
            }
        await_remote_answer()
        after = {name: resident_mb(process.pid) for name, process in processes.items()}
        fleet = {
            "messages": count,
            "exit_status": {name: process.stop() for name, process in processes.items()},
            "tracebacks": sum("Traceback" in line for process in processes.values() for line in process.log),
            "device": device.log[-1],
            "worker": worker.log[-1],
            "longest_frame_ms": max(result.latency_ms for result in results),
            "resident_mb": {"before": before, "after": after},
        }
    save("fuzz", {"fleet": fleet, "headroom_mb": HEADROOM_MB, "bombs": bombs, "parsers": fuzz_parsers(count // 5)})


if __name__ == "__main__":
    main()
