"""The operators that exits, codecs and preprocessing add to a graph. Every TFLite from 2.14 on has them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike

from cascade_core.interpreter import Array
from cascade_models.graph.nodes import Op, Tensor


def constant(values: ArrayLike, dtype: str = "float32") -> Tensor:
    array = np.asarray(values, dtype)
    return Tensor(array.shape, dtype, data=array.tobytes())


def in_half_precision(weights: Tensor) -> Tensor:
    """Store a float32 constant as float16, as TFLite's converter does."""
    values = np.frombuffer(weights.data or b"", np.float32).reshape(weights.shape).clip(-65504, 65504)
    output = Tensor(weights.shape)
    Op("DEQUANTIZE", [constant(values, "float16")], [output], version=3)
    return output


def affine(scale: float, zero_point: int) -> Any:
    return schema.QuantizationParametersT(scale=[scale], zeroPoint=[zero_point])


def apply(kind: str, inputs: Sequence[Tensor], shape: Sequence[int], options: Any = None) -> Tensor:
    """Add an operator whose output has the type of its first input."""
    output = Tensor(tuple(shape), inputs[0].dtype, inputs[0].quantization)
    Op(kind, inputs, [output], options)
    return output


def convert(x: Tensor, like: Tensor | None = None) -> Tensor:
    """Return the same real values with the type and quantisation of `like`, or as float32."""
    output = Tensor(x.shape, like.dtype, like.quantization) if like else Tensor(x.shape)
    if x.dtype == output.dtype == "float32":
        return x
    Op("QUANTIZE" if output.quantization else "DEQUANTIZE" if x.quantization else "CAST", [x], [output])
    return output


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x if x.shape == tuple(shape) else apply("RESHAPE", [x, constant(shape, "int32")], shape)


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    return apply("TRANSPOSE", [x, constant(order, "int32")], [x.shape[axis] for axis in order])


def add(x: Tensor, values: ArrayLike) -> Tensor:
    return add_tensors(x, constant(values)) if np.any(values) else x


def add_tensors(x: Tensor, other: Tensor) -> Tensor:
    return apply("ADD", [x, other], x.shape, schema.AddOptionsT())


def multiply(x: Tensor, values: ArrayLike) -> Tensor:
    if np.all(np.equal(values, 1)):
        return x
    return apply("MUL", [x, constant(values)], x.shape, schema.MulOptionsT())


def dense(x: Tensor, weights: Array, bias: Array | None = None, relu: bool = False) -> Tensor:
    """Multiply the last axis by `weights`, which is (inputs, outputs)."""
    width = weights.shape[1]
    rows = reshape(x, (x.size // len(weights), len(weights)))
    operands = [rows, constant(weights.T), constant(np.zeros(width) if bias is None else bias)]
    options = schema.FullyConnectedOptionsT(fusedActivationFunction=int(relu))
    return reshape(apply("FULLY_CONNECTED", operands, (rows.shape[0], width), options), (*x.shape[:-1], width))


def conv(x: Tensor, kernel: Array, bias: Array, stride: int = 1, depthwise: bool = False) -> Tensor:
    """Convolve with "same" padding, then ReLU. The kernel has TensorFlow's layout."""
    settings = {"strideH": stride, "strideW": stride, "fusedActivationFunction": schema.ActivationFunctionType.RELU}
    shape = (1, -(-x.shape[1] // stride), -(-x.shape[2] // stride), len(bias))
    operands = [x, constant(kernel.transpose(3, 0, 1, 2)), constant(bias)]
    if depthwise:
        return apply(
            "DEPTHWISE_CONV_2D", operands, shape, schema.DepthwiseConv2DOptionsT(depthMultiplier=1, **settings)
        )
    return apply("CONV_2D", operands, shape, schema.Conv2DOptionsT(**settings))


def pool(x: Tensor, height: int, width: int, kind: str = "AVERAGE") -> Tensor:
    """Pool over windows that do not overlap. `kind` is "AVERAGE" or "MAX"."""
    if height == width == 1:
        return x
    options = schema.Pool2DOptionsT(strideH=height, strideW=width, filterHeight=height, filterWidth=width)
    return apply(f"{kind}_POOL_2D", [x], (1, -(-x.shape[1] // height), -(-x.shape[2] // width), x.shape[3]), options)


def resize(x: Tensor, height: int, width: int) -> Tensor:
    options = schema.ResizeBilinearOptionsT(halfPixelCenters=True)
    return apply("RESIZE_BILINEAR", [x, constant((height, width), "int32")], (1, height, width, x.shape[3]), options)


def gather(x: Tensor, indices: Sequence[int]) -> Tensor:
    return apply("GATHER", [x, constant(indices, "int32")], (1, len(indices)), schema.GatherOptionsT(axis=1))


def softmax(logits: Tensor) -> Tensor:
    """Return an exit's scores: a vector of probabilities, with no batch axis."""
    return reshape(apply("SOFTMAX", [logits], logits.shape, schema.SoftmaxOptionsT(beta=1.0)), (logits.size,))
