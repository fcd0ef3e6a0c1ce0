"""Builds the demo's bundle from the model and samples that ship with it, as a user would."""

import importlib.util
import subprocess
import sys
from pathlib import Path

from cascade_core.errors import CascadeError

ASSETS = Path(__file__).with_name("assets")
STREAM = ASSETS / "fashion-stream.npz"


def build(output: Path) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise CascadeError(
            'the demo trains an exit with TensorFlow; run `pip install ".[demo]"` in a clone of cascade-mqtt'
        )
    words = ["build", "fashion.tflite", "--data", "fashion-build.npz", "--labels", "fashion.labels.txt"]
    words += ["--normalize", "unit", "--no-report", "-o", str(output.absolute())]
    print(f"$ cascade {' '.join(words)}", flush=True)
    if subprocess.run([sys.executable, "-m", "cascade_cli", *words], cwd=ASSETS, check=False).returncode:
        raise CascadeError("the demo's build failed; see the cause above")
