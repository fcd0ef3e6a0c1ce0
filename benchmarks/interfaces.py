"""How long each offline command and call takes on a usual input and on one about ten times the size."""

import io
import subprocess
import sys
import time

import numpy as np
from PIL import Image

from benchmarks.harness import save
from benchmarks.tasks import parser_for, tasks
from cascade_core.samples import list_images
from cascade_device import Device
from cascade_models.alternatives import all_local
from cascade_models.classifier import open_classifier
from cascade_models.network import NORMALIZATIONS, Network
from cascade_models.timing import steady_seconds


def command_seconds(*words: object) -> float:
    times = []
    for _ in range(2):
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "cascade_cli", *map(str, words)], capture_output=True, check=True)
        times.append(time.perf_counter() - started)
    return min(times)


def photo(path: object, size: tuple[int, int]) -> bytes:
    """A photo of this size, with a sensor's noise, since a smooth one decodes unrealistically fast."""
    pixels = np.asarray(Image.open(path).resize(size, Image.Resampling.BICUBIC), np.int16)
    noise = np.random.default_rng(0).integers(-6, 7, (size[1], size[0], 1), np.int16)
    Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(buffer := io.BytesIO(), "jpeg", quality=90)
    return buffer.getvalue()


def main() -> None:
    args = parser_for(__doc__).parse_args()
    known = tasks(args.shared, args.work)
    camera, large_model = known["camera"], known["resnet50"].files.path
    small, large = args.work / "camera-cascade.cascade", args.work / "resnet50-1000.cascade"
    labels = list(map(str, range(1000)))
    all_local(Network.of(open_classifier(large_model), labels, NORMALIZATIONS["imagenet"])).save(large)
    first = list_images(camera.test)[0]

    seconds = {
        "--help": command_seconds("--help"),
        "inspect, camera bundle": command_seconds("inspect", small),
        "inspect, 102 MB bundle of 1,000 classes": command_seconds("inspect", large),
        "inspect, 9 MB model": command_seconds("inspect", camera.files.path),
        "inspect, 102 MB model": command_seconds("inspect", large_model),
        "evaluate, 200 photos": command_seconds("evaluate", small, "--data", first.parent),
        "evaluate, 2,000 photos": command_seconds("evaluate", small, "--data", camera.test),
        "device, one photo, camera bundle": command_seconds("device", small, "--offline", "--source", first),
        "device, one photo, 102 MB bundle": command_seconds("device", large, "--offline", "--source", first),
    }
    frames = {
        "224×224 array": np.asarray(Image.open(first)),
        "640×480 array": np.asarray(Image.open(first).resize((640, 480))),
        "1920×1080 array": np.asarray(Image.open(first).resize((1920, 1080))),
        "224×224 JPEG": first.read_bytes(),
        "1.2-megapixel JPEG": photo(first, (1280, 960)),
        "12-megapixel JPEG": photo(first, (4000, 3000)),
    }
    with Device(small) as device:
        for name, frame in frames.items():
            seconds[f"classify, {name}"] = steady_seconds(lambda frame=frame: device.classify(frame), 0.3)
    save("interfaces", {"seconds": seconds})


if __name__ == "__main__":
    main()
