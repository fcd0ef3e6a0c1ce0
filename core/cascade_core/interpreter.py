"""The one place that talks to the TFLite runtime."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

from cascade_core.errors import BundleError, InputError

try:
    from ai_edge_litert.interpreter import Interpreter, load_delegate
except ModuleNotFoundError:  # LiteRT has no wheel for 32-bit ARM; this is the same runtime by its old name
    from tflite_runtime.interpreter import Interpreter, load_delegate

Array = NDArray[Any]

_banner = ["pending"]


@contextmanager
def _without_banner() -> Iterator[None]:
    """The runtime announces XNNPACK on stderr when it first loads a model, and has no switch for that."""
    try:
        _banner.pop()  # atomic, so one thread alone gets here
        saved = os.dup(2)
    except (IndexError, OSError):
        yield
        return
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


class Model:
    """A loaded TFLite model, as a function from its inputs to its outputs. Not thread-safe."""

    def __init__(self, content: bytes, threads: int = 1, delegate: str | None = None) -> None:
        """`delegate` is the path of a delegate's shared library."""
        try:
            delegates = [load_delegate(delegate)] if delegate else None
        except (OSError, ValueError, AttributeError) as error:
            raise InputError(f"cannot load the delegate {delegate} ({error}); check its path and driver") from None
        try:
            interpreter = Interpreter(model_content=content, num_threads=threads, experimental_delegates=delegates)
            with _without_banner():
                interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:200]
            raise BundleError(f"TFLite cannot load the model ({cause}); upgrade it or convert the model anew") from None
        self._inputs = [detail["index"] for detail in interpreter.get_input_details()]
        self._outputs = [detail["index"] for detail in interpreter.get_output_details()]
        self._interpreter = interpreter

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        interpreter = self._interpreter
        for index, value in zip(self._inputs, inputs, strict=True):
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in self._outputs]
