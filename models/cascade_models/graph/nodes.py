"""Tensors that know the operator which makes them. Any set of inputs and outputs is then a model."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from cascade_core.interpreter import Array

_serial = itertools.count()


@dataclass(eq=False)
class Tensor:
    shape: tuple[int, ...]
    dtype: str = "float32"  # TFLite's name for it, in lower case
    quantization: Any = None  # the schema's QuantizationParametersT
    data: bytes | None = None  # a constant's
    sparsity: Any = None
    producer: "Op | None" = field(default=None, repr=False)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    def real(self, values: Array) -> Array:
        """Return the real numbers that values of this tensor stand for."""
        values = values.astype(np.float32)
        if self.quantization is None:
            return values
        shape = [1] * values.ndim
        if len(self.quantization.scale) > 1:
            shape[min(self.quantization.quantizedDimension, values.ndim - 1)] = -1
        zero_point = np.asarray(self.quantization.zeroPoint, np.float32).reshape(shape)
        real: Array = (values - zero_point) * np.asarray(self.quantization.scale, np.float32).reshape(shape)
        return real


@dataclass(eq=False)
class Op:
    kind: str  # a builtin operator's name, or a custom operator's own
    inputs: Sequence[Tensor | None]  # None where an optional input is left out
    outputs: Sequence[Tensor]
    options: Any = None  # the schema's options object for this kind
    version: int = 1
    serial: int = field(init=False, default_factory=lambda: next(_serial))  # inputs are made first, so this sorts

    def __post_init__(self) -> None:
        for tensor in self.outputs:
            tensor.producer = self

    @property
    def operands(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor is not None]

    @property
    def macs(self) -> int:
        """Multiply-adds. As is usual, only convolutions and matrix products count."""
        operands, size = self.operands, self.outputs[0].size
        if self.kind in ("CONV_2D", "FULLY_CONNECTED"):
            return size * prod(operands[1].shape[1:])
        if self.kind == "DEPTHWISE_CONV_2D":
            return size * prod(operands[1].shape[1:3])
        if self.kind == "CONV_3D":
            return size * prod(operands[1].shape[:-1])
        if self.kind == "TRANSPOSE_CONV":
            return operands[2].size * prod(operands[1].shape[:3])
        if self.kind == "BATCH_MATMUL":
            return size * operands[0].shape[-2 if self.options.adjX else -1]
        return 0


def ops_between(inputs: Iterable[Tensor], outputs: Iterable[Tensor]) -> list[Op]:
    """Return the operators that the outputs need, given the inputs, in an order in which they can run."""
    seen, pending, ops = set(inputs), list(outputs), set()
    while pending:
        tensor = pending.pop()
        if tensor not in seen and tensor.producer:
            ops.add(tensor.producer)
            pending += tensor.producer.operands
        seen.add(tensor)
    return sorted(ops, key=lambda op: op.serial)


def macs_between(inputs: Iterable[Tensor], outputs: Iterable[Tensor]) -> int:
    return sum(op.macs for op in ops_between(inputs, outputs))


def weight_bytes(inputs: Iterable[Tensor], outputs: Iterable[Tensor]) -> int:
    constants = {tensor for op in ops_between(inputs, outputs) for tensor in op.operands}
    return sum(len(tensor.data or b"") for tensor in constants)


def rewire(outputs: Sequence[Tensor], sources: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """Return copies of the outputs, computed from the values of `sources` in place of its keys."""
    copies = dict(sources)
    for op in ops_between(sources, outputs):
        inputs = [tensor and copies.get(tensor, tensor) for tensor in op.inputs]
        before = inputs[0].producer if inputs and inputs[0] else None
        if op.kind == "QUANTIZE" and before and before.kind == "DEQUANTIZE" and before.operands[0].quantization:
            inputs = list(before.inputs)  # from integers to integers, with no floats between
        made = [replace(tensor) for tensor in op.outputs]
        Op(op.kind, inputs, made, op.options, op.version)
        copies.update(zip(op.outputs, made, strict=True))
    return [copies[tensor] for tensor in outputs]
