"""Reads and writes `.tflite` files."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from cascade_core.errors import InputError
from cascade_models.graph.nodes import Op, Tensor, ops_between

ALIGNMENT = 16


def _names(enum: Any) -> dict[int, str]:
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


_KINDS, _TYPES = _names(schema.BuiltinOperator), _names(schema.TensorType)


@dataclass(frozen=True)
class Graph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    ops: list[Op]
    subgraphs: int
    stateful: bool
    metadata: dict[str, bytes]


def read(content: bytes) -> Graph:
    """Return a model's main graph."""
    if content[4:8] != b"TFL3":
        raise InputError("it is not a TFLite model; give a .tflite, .keras or .h5 file, or a SavedModel folder")
    try:
        return _read(schema.ModelT.InitFromPackedBuf(content, 0), content)
    except (struct.error, IndexError, KeyError, TypeError, ValueError):
        raise InputError("it is damaged or cut short; copy it again") from None


def _read(model: Any, content: bytes) -> Graph:
    def data(index: int) -> bytes | None:
        buffer = model.buffers[index]
        if buffer.offset > 1:  # weights may lie after the flatbuffer
            return content[buffer.offset : buffer.offset + buffer.size]
        return None if buffer.data is None else bytes(buffer.data)

    def tensor(entry: Any) -> Tensor:
        shape = () if entry.shape is None else tuple(map(int, entry.shape))
        quantized = entry.quantization and entry.quantization.scale is not None and np.any(entry.quantization.scale)
        quantization = entry.quantization if quantized and entry.type != schema.TensorType.FLOAT32 else None
        return Tensor(shape, _TYPES[entry.type].lower(), quantization, data(entry.buffer) or None, entry.sparsity)

    def op(entry: Any) -> Op:
        code = model.operatorCodes[entry.opcodeIndex]
        kind = (
            code.customCode.decode() if code.customCode else _KINDS[max(code.builtinCode, code.deprecatedBuiltinCode)]
        )
        inputs = [tensors[i] if i >= 0 else None for i in (() if entry.inputs is None else entry.inputs)]
        outputs = [tensors[i] for i in (() if entry.outputs is None else entry.outputs)]
        return Op(kind, inputs, outputs, entry.builtinOptions or entry.builtinOptions2, code.version)

    main = model.subgraphs[0]
    tensors = [tensor(entry) for entry in main.tensors]
    return Graph(
        inputs=[tensors[i] for i in main.inputs],
        outputs=[tensors[i] for i in main.outputs],
        ops=[op(entry) for entry in main.operators or ()],
        subgraphs=len(model.subgraphs),
        stateful=any(entry.isVariable for entry in main.tensors),
        metadata={entry.name.decode(): data(entry.buffer) or b"" for entry in model.metadata or ()},
    )


def is_builtin(op: Op) -> bool:
    return op.kind in _KINDS.values()


class _AlignedBuffer:
    """Python's flatbuffers ignores the schema's `force_align`, and misaligned weights crash some ARM builds."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def Pack(self, builder: Any) -> Any:
        builder.Prep(ALIGNMENT, len(self._data))
        vector = builder.CreateByteVector(self._data)
        schema.BufferStart(builder)
        schema.BufferAddData(builder, vector)
        return schema.BufferEnd(builder)


def write(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bytes:
    """Return the model that computes the outputs from the inputs, both in the order given."""
    ops = ops_between(inputs, outputs)
    tensors = dict.fromkeys([*inputs, *(tensor for op in ops for tensor in (*op.operands, *op.outputs))])
    numbers: dict[Tensor | None, int] = {tensor: number for number, tensor in enumerate(tensors)}
    numbers[None] = -1
    codes = list(dict.fromkeys((op.kind, op.version) for op in ops))

    main = schema.SubGraphT(inputs=[numbers[t] for t in inputs], outputs=[numbers[t] for t in outputs])
    model = schema.ModelT(version=3, subgraphs=[main], buffers=[schema.BufferT()])  # buffer 0 means "none"
    model.operatorCodes = [_operator_code(kind, version) for kind, version in codes]
    main.operators = [_operator(op, codes.index((op.kind, op.version)), numbers) for op in ops]
    main.tensors = []
    for number, tensor in enumerate(tensors):
        entry = schema.TensorT(shape=list(tensor.shape), name=f"t{number}", hasRank=True)
        entry.type = getattr(schema.TensorType, tensor.dtype.upper())
        entry.quantization, entry.sparsity = tensor.quantization, tensor.sparsity
        if tensor.data:
            entry.buffer = len(model.buffers)
            model.buffers.append(_AlignedBuffer(tensor.data))
        main.tensors.append(entry)

    builder = flatbuffers.Builder(sum(len(tensor.data or b"") for tensor in tensors) + (1 << 20))
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _operator_code(kind: str, version: int) -> Any:
    code = getattr(schema.BuiltinOperator, kind)
    return schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=min(code, 127), version=version)


def _operator(op: Op, code: int, numbers: dict[Tensor | None, int]) -> Any:
    entry = schema.OperatorT(opcodeIndex=code)
    entry.inputs, entry.outputs = [numbers[t] for t in op.inputs], [numbers[t] for t in op.outputs]
    if op.options is not None:
        name = type(op.options).__name__.removesuffix("T")
        if hasattr(schema.BuiltinOptions, name):
            entry.builtinOptions, entry.builtinOptionsType = op.options, getattr(schema.BuiltinOptions, name)
        else:
            entry.builtinOptions2, entry.builtinOptions2Type = op.options, getattr(schema.BuiltinOptions2, name)
    return entry
