"""Times `cascade demo` from start to exit, and keeps its phases. As on a fresh machine, it finds no Mosquitto.

python -m benchmarks.demo
"""

import re
import time

from benchmarks.harness import save
from cascade_cli.processes import Command


def main() -> None:
    started = time.monotonic()
    with Command("demo", env={"PATH": ""}) as demo:
        broker = demo.wait_for("broker is at", 600).split()[2]
        built = time.monotonic()
        if demo.wait(600):
            raise RuntimeError(f"the demo failed: {demo.log[-5:]}")
    seconds = {"seconds": time.monotonic() - started, "build_seconds": built - started}
    start = next(number for number, line in enumerate(demo.lines) if line.startswith("phase "))
    header, *rows = (re.split(r"\s{2,}", line) for line in demo.lines[start : start + 6])
    save("demo", {**seconds, "broker": broker, "phases": [dict(zip(header, row, strict=False)) for row in rows]})


if __name__ == "__main__":
    main()
