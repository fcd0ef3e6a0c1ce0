"""How much each value at a site matters to the answer, by running the TFLite graph's operators in TensorFlow."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cascade_core.interpreter import Array
from cascade_models.framework import tf
from cascade_models.graph.nodes import Op, Tensor, ops_between

_BATCH_VALUES = 20_000_000  # the tape keeps several copies of every activation in a batch
_FUSED = {0: tf.identity, 1: tf.nn.relu, 2: lambda x: tf.clip_by_value(x, -1, 1), 3: tf.nn.relu6, 4: tf.tanh}


def _window(op: Op) -> dict[str, Any]:
    return {"strides": [1, op.options.strideH, op.options.strideW, 1], "padding": ("SAME", "VALID")[op.options.padding]}


def _dilations(op: Op) -> list[int]:
    return [op.options.dilationHFactor, op.options.dilationWFactor]


def _conv(op: Op, x: Any, kernel: Array, bias: Any = 0) -> Any:
    return tf.nn.conv2d(x, kernel.transpose(1, 2, 3, 0), dilations=_dilations(op), **_window(op)) + bias


def _depthwise(op: Op, x: Any, kernel: Array, bias: Any = 0) -> Any:
    kernel = kernel.reshape(*kernel.shape[1:3], x.shape[-1], -1)
    return tf.nn.depthwise_conv2d(x, kernel, dilations=_dilations(op), **_window(op)) + bias


def _dense(op: Op, x: Any, weights: Array, bias: Any = 0) -> Any:
    return _reshape(op, tf.matmul(tf.reshape(x, (-1, weights.shape[1])), weights, transpose_b=True) + bias)


def _pool(function: Any) -> Callable[..., Any]:
    return lambda op, x: function(x, (op.options.filterHeight, op.options.filterWidth), **_window(op))


def _reduce(function: Any) -> Callable[..., Any]:
    return lambda op, x, axes: function(x, axes, keepdims=op.options.keepDims)


def _reshape(op: Op, x: Any, *_: Any) -> Any:
    return tf.reshape(x, (-1, *op.outputs[0].shape[1:]))


def _plain(function: Any) -> Callable[..., Any]:
    return lambda op, *operands: function(*operands)


_OPS: dict[str, Callable[..., Any]] = {
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _dense,
    "BATCH_MATMUL": lambda op, a, b: tf.matmul(a, b, op.options.adjX, op.options.adjY),
    "AVERAGE_POOL_2D": _pool(tf.nn.avg_pool2d),
    "MAX_POOL_2D": _pool(tf.nn.max_pool2d),
    "MEAN": _reduce(tf.reduce_mean),
    "SUM": _reduce(tf.reduce_sum),
    "REDUCE_MAX": _reduce(tf.reduce_max),
    "CONCATENATION": lambda op, *parts: tf.concat(parts, op.options.axis),
    "GATHER": lambda op, x, indices: tf.gather(x, indices, axis=op.options.axis),
    "LEAKY_RELU": lambda op, x: tf.nn.leaky_relu(x, op.options.alpha),
    "PRELU": lambda op, x, alpha: tf.maximum(x, 0) + alpha * tf.minimum(x, 0),
    "HARD_SWISH": lambda op, x: x * tf.nn.relu6(x + 3) / 6,
    "PADV2": lambda op, x, amounts, value: tf.pad(x, amounts, constant_values=value.item()),
    "SOFTMAX": lambda op, x: tf.nn.softmax(x * op.options.beta),
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS"), _reshape),
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE", "CAST"), lambda op, x: x),
    **{
        kind: _plain(function)
        for kind, function in {
            "ADD": tf.add,
            "SUB": tf.subtract,
            "MUL": tf.multiply,
            "DIV": tf.divide,
            "SQUARED_DIFFERENCE": tf.math.squared_difference,
            "MAXIMUM": tf.maximum,
            "MINIMUM": tf.minimum,
            "NEG": tf.negative,
            "RSQRT": tf.math.rsqrt,
            "LOG": tf.math.log,
            "RELU": tf.nn.relu,
            "RELU6": tf.nn.relu6,
            "ELU": tf.nn.elu,
            "GELU": tf.nn.gelu,
            "TANH": tf.tanh,
            "LOGISTIC": tf.sigmoid,
            "LOG_SOFTMAX": tf.nn.log_softmax,
            "PAD": tf.pad,
            "TRANSPOSE": tf.transpose,
        }.items()
    },
}


def differentiable(source: Tensor, logits: Tensor) -> bool:
    """Samples go through in batches, so every tensor's first axis must be the batch's."""
    ops = [op for op in ops_between([source], [logits]) if not all(tensor.data for tensor in op.operands)]
    is_dense = all(op.outputs[0].shape[:1] == (1,) for op in ops) and not any(
        t.sparsity for op in ops for t in op.operands
    )
    return is_dense and all(op.kind in _OPS for op in ops)


def margin_gradients(tensors: Sequence[Tensor], logits: Tensor, inputs: Array) -> list[Array]:
    """Return the gradient of the answer's margin with respect to each tensor, one row a sample.

    `inputs` are real values of the first tensor. The margin is the best logit less a runner-up's.
    """
    ops = ops_between(tensors[:1], [logits])
    constants = {t: _real_constant(t) for op in ops for t in op.operands if t.data}

    @tf.function(reduce_retracing=True)  # type: ignore[untyped-decorator]
    def step(x: Any, rivals: Any) -> Any:
        values: dict[Tensor, Any] = {**constants, tensors[0]: x}
        with tf.GradientTape() as tape:
            tape.watch(x)
            for op in ops:
                values[op.outputs[0]] = _run(op, [values[tensor] for tensor in op.operands])
            ranked = tf.math.top_k(values[logits], min(3, logits.size)).values
            margin = ranked[:, 0] - tf.gather(ranked, rivals, batch_dims=1)
        return tape.gradient(margin, [values[tensor] for tensor in tensors])

    tables = [np.empty((len(inputs), *tensor.shape[1:]), np.float32) for tensor in tensors]
    batch = int(np.clip(_BATCH_VALUES // sum(op.outputs[0].size for op in ops), 2, 64))
    for start in range(0, len(inputs), batch):
        x = inputs[start : start + batch]
        rivals = 1 + np.arange(len(x)) % min(2, logits.size - 1)
        for table, gradient in zip(tables, step(x, rivals), strict=True):
            table[start : start + batch] = tf.convert_to_tensor(gradient)
    return tables


def _run(op: Op, operands: list[Any]) -> Any:
    value = _OPS[op.kind](op, *operands)
    if fused := getattr(op.options, "fusedActivationFunction", 0):
        value = _FUSED[fused](value)
    output = op.outputs[0]
    if output.quantization:  # an integer model's ReLUs are often just the range of its tensors
        limits = np.iinfo(output.dtype)
        value = tf.clip_by_value(value, *output.real(np.array([limits.min, limits.max])))
    return value


def _real_constant(tensor: Tensor) -> Array:
    values = np.frombuffer(tensor.data or b"", tensor.dtype).reshape(tensor.shape)
    return values if values.dtype.kind == "i" and not tensor.quantization else tensor.real(values)
