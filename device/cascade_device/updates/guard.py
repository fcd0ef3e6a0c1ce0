"""Tells a bad frame from a bad bundle, during a new bundle's first frames."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from cascade_broker.rollouts.selftest import brief
from cascade_core.samples import Source, prepare
from cascade_device.engine import Engine

FRAMES = 1000


@dataclass
class Guard:
    """Costs nothing until a frame fails: only then is the former bundle loaded."""

    engine: Engine
    until: int  # the count of frames at which it ends
    load_former: Callable[[], Engine]

    @cached_property
    def former(self) -> Engine:
        return self.load_former()

    def blame(self, frame: Source) -> str | None:
        """What is wrong with the new bundle, if the former one answers a frame that it cannot."""
        # The new one goes second, so that a file that was still being written is not held against it.
        return None if _failure(self.former, frame) else _failure(self.engine, frame)


def _failure(engine: Engine, frame: Source) -> str | None:
    try:
        engine.run(prepare(frame, engine.bundle.manifest.input), [1.0] * engine.bundle.early_exits)
    except Exception as error:
        return brief(error)
    return None
