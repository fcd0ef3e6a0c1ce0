"""How long each command and public call takes, on a usual input and on one ten or more times the size.

`build` has `benchmarks.build_cost`, and `status`, `config` and `dashboard` have `benchmarks.dashboard`.
"""

import io
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import Rig, save
from benchmarks.tasks import parser_for, tasks
from cascade_broker import reports
from cascade_cli.processes import Command
from cascade_core.samples import list_images
from cascade_device import Device
from cascade_models.timing import steady_seconds
from cascade_worker import Worker
from tests.support.bundles import toy_bundle
from tests.support.operators import result_of

Seconds = dict[str, float]


def timed(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def command(*words: object) -> float:
    def run() -> None:
        if (process := Command(*words)).wait(None):
            raise RuntimeError(f"{words} failed: {process.log[-3:]}")

    return timed(run)


def best(*words: object) -> float:
    return min(command(*words) for _ in range(3))


def of_bundle(bundle: Path, model: Path, photo: Path) -> Seconds:
    with Rig() as rig:
        broker = "--broker", rig.url
        seconds = {
            "`inspect MODEL`": best("inspect", model),
            "`inspect BUNDLE`": best("inspect", bundle),
            "`profile --seconds 0`": best("profile", model, "--seconds", 0, "-o", rig.folder / "profile.json"),
            "`device --offline`, one photo": best("device", bundle, "--offline", "--source", photo),
            "`worker`, until ready": timed(lambda: rig.worker(bundle, "--no-updates")),
            "`doctor`": best("doctor", bundle, "--id", "cam", "--source", photo, *broker),
            "`Device()` and `close`": timed(lambda: Device(bundle).close()),
        }
        with Device(bundle, rig.url, "cam", state_dir=False) as device:
            device.wait_for_worker(30)
            seconds["`Device.status`"] = steady_seconds(device.status, 0.1)
            for name, threshold in (("local", 0), ("remote", 1)):
                seconds[f"`Device.classify`, {name}"] = steady_seconds(
                    lambda threshold=threshold: device.classify(photo, threshold=threshold, timeout=30), 1
                )
            seconds["`Device.switch_bundle`"] = timed(lambda: device.switch_bundle(bundle))
        with Worker([], rig.url, updates=False) as worker:
            seconds["`Worker.add`"] = timed(lambda: worker.add(bundle))
        command("fleet", "init", "--dir", rig.folder / "fleet", "--host", "localhost")
        card = "--id", "cam", "--dir", rig.folder / "fleet", "--python", "3.11", "--source", "picamera"
        seconds["`flash`, wheels cached"] = best("flash", bundle, *card, "-o", rig.folder / "cam.tar.gz")
    with Rig() as rig:
        toy_bundle().save(toy := rig.folder / "toy.cascade")
        rig.worker(toy)
        rig.enter_context(Device(toy, rig.url, "cam", state_dir=rig.folder / "state")).wait_for_worker(30)
        time.sleep(0.5)  # for its status
        seconds["`rollout`, until a device runs it"] = command("rollout", bundle, "--broker", rig.url)
        seconds["`rollback`"] = command("rollback", "--broker", rig.url)
    return seconds


def of_fleet(count: int) -> Seconds:
    with Rig() as rig:
        folder, sheet = ("--dir", rig.folder / "fleet"), rig.folder / "devices.csv"
        sheet.write_text("id\n" + "".join(f"cam-{number}\n" for number in range(count)))
        seconds = {
            "`fleet init`": command("fleet", "init", "--host", "localhost", *folder),
            "`fleet add`": command("fleet", "add", sheet, *folder),
            "`fleet list`": best("fleet", "list", *folder),
            "`fleet revoke`": command("fleet", "revoke", "cam-1", *folder),
        }
        watch, sender = rig.enter_context(Command("watch", "--count", 10 * count, "--broker", rig.url)), rig.connect()
        watch.wait_for("watching")

        def send() -> None:
            for number in range(10 * count):
                name = f"cam-{number % count}"
                receipt = sender.deliver(sender.topics.result(name), reports.encode(result_of(name, seq=number)))
                if number % 100 == 0:
                    receipt.result()
            watch.wait()

        return seconds | {"`watch`, ten results a device": timed(send)}


def jpeg(path: Path, size: tuple[int, int]) -> bytes:
    """A photo of this size, with a sensor's noise, since a smooth one decodes unrealistically fast."""
    pixels = np.asarray(Image.open(path).resize(size, Image.Resampling.BICUBIC), np.int16)
    noise = np.random.default_rng(0).integers(-6, 7, (size[1], size[0], 1), np.int16)
    Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(buffer := io.BytesIO(), "jpeg", quality=90)
    return buffer.getvalue()


def of_frame(bundle: Path, photo: Path, size: tuple[int, int]) -> Seconds:
    encoded = jpeg(photo, size)
    frames = {"JPEG": encoded, "array": np.asarray(Image.open(io.BytesIO(encoded)))}
    with Device(bundle) as device:
        return {
            f"`Device.classify`, {name}": steady_seconds(lambda frame=frame: device.classify(frame), 0.5)
            for name, frame in frames.items()
        }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("large", type=Path, help="imagenet.cascade, beside imagenet.tflite, from `cascade reproduce`")
    args = parser.parse_args()
    camera, small = tasks(args.shared, args.work)["camera"], args.work / "camera-cascade.cascade"
    photo = list_images(camera.test)[0]
    groups = {
        "Camera task / ResNet-50 with 1,000 classes": [
            of_bundle(small, camera.files.path, photo),
            of_bundle(args.large, args.large.with_suffix(".tflite"), photo),
        ],
        "200 photos / 2,000 photos": [
            {"`evaluate`": command("evaluate", small, "--data", folder)} for folder in (photo.parent, camera.test)
        ],
        "1.2 megapixels / 12 megapixels": [of_frame(small, photo, size) for size in ((1280, 960), (4000, 3000))],
        "100 devices / 1,000 devices": [of_fleet(count) for count in (100, 1000)],
    }
    rows = {sizes: {name: [usual[name], large[name]] for name in usual} for sizes, (usual, large) in groups.items()}
    save("interfaces", {"help": {"cascade": best("--help"), "build": best("build", "--help")}, "seconds": rows})


if __name__ == "__main__":
    main()
