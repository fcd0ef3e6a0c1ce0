"""Post-training quantisation to int8, of an exit's head or of a whole network."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from cascade_core.errors import InputError
from cascade_core.interpreter import Array, Model, muted_stderr
from cascade_models.classifier import find_sites
from cascade_models.dataset import Samples
from cascade_models.framework import Calibrator, tf
from cascade_models.graph import flatbuffer, layers
from cascade_models.graph.nodes import Tensor, ops_between, rewire
from cascade_models.network import Network

CALIBRATING = 128  # samples from which the ranges are taken


def quantized(source: Tensor, outputs: Sequence[Tensor], examples: Iterable[Array]) -> list[Tensor]:
    """Return the same float outputs, computed in int8 from the float `source`."""
    calibrator = Calibrator(flatbuffer.write([source], outputs))
    feed = ([example.astype(np.float32).reshape(source.shape)] for example in examples)
    with muted_stderr():
        content = calibrator.calibrate_and_quantize(lambda: feed, tf.float32, tf.float32, True, resize_input=False)
    graph = flatbuffer.read(content)
    return rewire(graph.outputs, {graph.inputs[0]: source})


def in_int8(network: Network, samples: Samples) -> Network:
    """Return the network in int8. Its sites keep their numbers."""
    start = network.sites[0]
    ops = ops_between([start.tensor], [network.logits])
    if any(tensor.quantization for op in ops for tensor in op.operands):
        raise InputError("the model is quantised already; leave out `--int8`")
    widened = {
        op.outputs[0]: layers.constant(np.frombuffer(half.data, half.dtype).reshape(half.shape))
        for op in ops
        if op.kind == "DEQUANTIZE" and (half := op.operands[0]).data
    }
    (logits,) = rewire([network.logits], {**widened, start.tensor: start.tensor})
    prepare = Model(flatbuffer.write([network.sample], [start.tensor]))
    (logits,) = quantized(start.tensor, [logits], (prepare([sample])[0] for sample in samples.head(CALIBRATING)))

    twins = {(site.macs, site.tensor.shape, site.after): site for site in find_sites(start.tensor, logits)}
    sites = [
        replace(twins[key], number=site.number)
        for site in network.sites[1:]
        if (key := (site.macs, site.tensor.shape, site.after)) in twins
    ]
    return replace(network, sites=[start, *sites], logits=logits, scores=layers.softmax(logits))
