"""The one place that talks to the TFLite runtime."""

import ctypes
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cascade_core.errors import BundleError, InputError

try:
    from ai_edge_litert.interpreter import Interpreter, load_delegate
except ModuleNotFoundError:  # LiteRT has no wheel for 32-bit ARM; this is the same runtime by its old name
    from tflite_runtime.interpreter import Interpreter, load_delegate

Array = NDArray[Any]

_muting, _has_loaded = threading.Lock(), threading.Event()


@contextmanager
def muted_stderr() -> Iterator[None]:
    """For the banners that TFLite and TensorFlow print from C++, which have no switch and would bury an error."""
    saved = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@contextmanager
def _first_load() -> Iterator[None]:
    """TFLite prints its banner once, on whichever thread gets there first."""
    with _muting, muted_stderr():
        yield
    _has_loaded.set()


class Model:
    """A loaded TFLite model, as a function from its inputs to its outputs. Not thread-safe."""

    def __init__(self, content: bytes, threads: int = 1, delegate: str | None = None) -> None:
        """`delegate` is the path of a delegate's shared library."""
        try:
            if delegate:
                ctypes.CDLL(delegate)  # TFLite's own attempt would print a traceback as well as raise
            delegates = [load_delegate(delegate)] if delegate else None
        except (OSError, ValueError, AttributeError) as error:
            raise InputError(f"cannot load the delegate {delegate} ({error}); check its path and driver") from None
        try:
            interpreter = Interpreter(model_content=content, num_threads=threads, experimental_delegates=delegates)
            with nullcontext() if _has_loaded.is_set() else _first_load():
                interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:200]
            raise BundleError(f"TFLite cannot load the model ({cause}); upgrade it or convert the model anew") from None
        self._inputs = [detail["index"] for detail in interpreter.get_input_details()]
        self._outputs = [detail["index"] for detail in interpreter.get_output_details()]
        self._interpreter = interpreter

    def blank_inputs(self) -> list[Array]:
        return [np.zeros(detail["shape"], detail["dtype"]) for detail in self._interpreter.get_input_details()]

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        interpreter = self._interpreter
        for index, value in zip(self._inputs, inputs, strict=True):
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in self._outputs]
