"""The rest of the network, run on a smaller copy of an activation: a strong exit that is already trained."""

from dataclasses import replace
from math import ceil

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from cascade_core.errors import BundleError
from cascade_core.interpreter import Model
from cascade_models.classifier import Site
from cascade_models.graph import flatbuffer, layers
from cascade_models.graph.nodes import Op, Tensor, macs_between, ops_between, rewire
from cascade_models.network import Network

_SCALES = 0.4, 0.8  # of the side. Below, too little is left; above, too little is saved.
_SMALLEST_SIDE = 4


def pools_globally(network: Network) -> bool:
    return any(map(_is_global_pool, ops_between([network.sample], [network.logits])))


def shrink(network: Network, site: Site, macs: float) -> tuple[Site, Tensor] | None:
    """Return the last features and the logits of the largest copy within `macs`, if the network allows one."""
    rest = ops_between([site.tensor], [network.logits])
    if len(site.tensor.shape) != 4 or site.channels_first or macs <= 0 or not any(map(_is_global_pool, rest)):
        return None
    # Half precision is plenty for an exit, and halves what a rollout sends and a device holds.
    weights = [op.operands[1] for op in rest if op.macs and op.operands[1].data and op.operands[1].dtype == "float32"]
    halved = {tensor: layers.in_half_precision(tensor) for tensor in weights if not tensor.sparsity}
    height, width, _ = site.grid
    step = max(1, height // 14)
    first = ceil(height * min(_SCALES[1], (macs / (network.macs - site.macs)) ** 0.5) / step) * step
    sides = range(first, max(_SMALLEST_SIDE, round(height * _SCALES[0])) - 1, -step)
    # On a small grid, one column fewer is a finer step than a row and a column.
    for rows, columns in [(side, side - fewer) for side in sides for fewer in range(2 if step == 1 else 1)]:
        if rows * columns / height**2 * (network.macs - site.macs) > macs:
            continue
        small = layers.resize(site.tensor, rows, max(1, round(width * columns / height)))
        features, logits = rewire([network.sites[-1].tensor, network.logits], {site.tensor: small, **halved})
        if not _infer_shapes(small, logits) or logits.shape != network.logits.shape:
            return None
        if macs_between([small], [logits]) <= macs:
            return replace(network.sites[-1], tensor=features), logits
    return None


def _is_global_pool(op: Op) -> bool:
    source = op.operands[0]
    is_pool = op.kind in ("MEAN", "AVERAGE_POOL_2D") and len(source.shape) > 2
    return is_pool and op.outputs[0].size == source.shape[-1] < source.size


def _infer_shapes(source: Tensor, logits: Tensor) -> bool:
    """Let TFLite work out the copy's shapes. Returns False if an operator depends on the size."""
    ops = [op for op in ops_between([source], [logits]) if not all(tensor.data for tensor in op.operands)]
    for op in ops:
        if op.kind == "AVERAGE_POOL_2D" and op.outputs[0].shape[1:3] == (1, 1):  # its window fits one size alone
            op.kind, op.options, op.version = "MEAN", schema.ReducerOptionsT(keepDims=True), 1
            op.inputs = [op.operands[0], layers.constant([1, 2], "int32")]
    tensors = [tensor for op in ops for tensor in op.outputs]
    try:
        values = Model(flatbuffer.write([source], tensors))([np.zeros(source.shape, source.dtype)])
    except (BundleError, RuntimeError):
        return False
    for tensor, value in zip(tensors, values, strict=True):
        tensor.shape = value.shape
    return True
