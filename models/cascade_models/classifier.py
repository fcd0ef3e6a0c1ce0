"""Opens a user's model, and refuses the kinds that cannot become a cascade."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cascade_core.bundle import model_digest
from cascade_core.errors import InputError
from cascade_core.interpreter import Model
from cascade_models import metadata
from cascade_models.graph import flatbuffer, layers
from cascade_models.graph.nodes import Op, Tensor, macs_between, ops_between, weight_bytes

MAX_BYTES = 1 << 30
CUT_TYPES = ("float32", "int8", "uint8", "int16")
_STATE = {"VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE"}
_RELABELLING = {"RESHAPE", "SQUEEZE", "QUANTIZE", "DEQUANTIZE"}


@dataclass(frozen=True)
class Site:
    """A place where one tensor alone is live, so that an exit or a cut can go there. Site 0 is the input."""

    number: int
    tensor: Tensor
    after: str  # the kind of operator that makes the tensor
    macs: int  # of all that comes before it
    weight_bytes: int
    channels_first: bool = False

    @property
    def grid(self) -> tuple[int, int, int]:
        """The tensor as (height, width, channels). A vector has one position, and a sequence one row."""
        shape = self.tensor.shape
        if self.channels_first:
            return shape[2], shape[3], shape[1]
        width = shape[-2] if len(shape) > 2 else 1
        channels = shape[-1] if len(shape) > 2 else self.tensor.size
        return self.tensor.size // (width * channels), width, channels

    def as_grid(self, x: Tensor) -> Tensor:
        """Turn a tensor like this site's into floats of shape (1, *grid)."""
        x = layers.convert(x)
        return layers.transpose(x, (0, 2, 3, 1)) if self.channels_first else layers.reshape(x, (1, *self.grid))

    def from_grid(self, x: Tensor) -> Tensor:
        x = layers.transpose(x, (0, 3, 1, 2)) if self.channels_first else layers.reshape(x, self.tensor.shape)
        return layers.convert(x, self.tensor)


@dataclass(frozen=True)
class Classifier:
    input: Tensor
    logits: Tensor  # float, (1, classes)
    scores: Tensor  # float, (classes,): the model's own probabilities, if it has them
    sites: list[Site]
    normalization: metadata.Normalization | None
    label_text: str | None
    digest: str

    @property
    def macs(self) -> int:
        return max(1, macs_between([self.input], [self.scores]))


def is_keras_file(path: Path) -> bool:
    return path.suffix.lower() in (".keras", ".h5", ".hdf5")


def open_classifier(path: Path) -> Classifier:
    """Open a `.tflite`, `.keras` or `.h5` file, or a SavedModel folder."""
    if not path.exists():
        raise InputError(f"there is no model at {path}; check the path")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES >> 30} GB; give a smaller model")
    try:
        if path.is_dir() or is_keras_file(path):
            from cascade_models.convert import convert

            return read_classifier(convert(path))
        return read_classifier(path.read_bytes())
    except InputError as error:
        raise InputError(f"cannot use {path}: {error}") from None


def read_classifier(content: bytes) -> Classifier:
    graph = flatbuffer.read(content)
    _refuse_unsuitable(graph)
    (source,), (output,) = graph.inputs, graph.outputs
    logits, scores = _head(source, output)
    described = graph.metadata.get("TFLITE_METADATA", b"")
    return Classifier(
        source,
        logits,
        scores,
        find_sites(source, logits),
        metadata.normalization(described),
        metadata.label_text(described, content),
        model_digest(content),
    )


def _refuse_unsuitable(graph: flatbuffer.Graph) -> None:
    kinds = {op.kind for op in graph.ops}
    if "edgetpu-custom-op" in kinds:
        raise InputError("it was compiled for the Edge TPU into one opaque operator; give the uncompiled model")
    if graph.stateful or kinds & _STATE:
        raise InputError("it keeps state between frames, which a cut would lose; export a stateless model")
    if graph.subgraphs > 1:
        raise InputError("it has control flow or several graphs; export one graph with loops unrolled (unroll=True)")
    if len(graph.outputs) != 1 or sum(size > 1 for size in graph.outputs[0].shape[1:]) > 1:
        shapes = ", ".join(str(tensor.shape) for tensor in graph.outputs[:4])
        raise InputError(f"it is a detector or another kind of model (outputs {shapes}); give a classifier")
    if len(graph.inputs) != 1:
        raise InputError(f"it has {len(graph.inputs)} inputs; give a classifier with one")
    if custom := sorted({op.kind for op in graph.ops if not flatbuffer.is_builtin(op)}):
        raise InputError(f"it has the custom operator {custom[0]!r}; convert it with TFLite's builtin operators alone")
    source = graph.inputs[0]
    if source.dtype not in (*CUT_TYPES, "int32"):
        raise InputError(f"its input is {source.dtype}; export it with a float32, int8 or uint8 input")
    if len(graph.outputs[0].shape) > 1 and graph.outputs[0].shape[0] != 1:
        raise InputError(f"it takes batches of {source.shape[0]}; export it with a batch size of 1")
    if len(source.shape) == 4 and source.shape[1:3] == (1, 1) and source.shape[3] <= 3:
        raise InputError("its input has no fixed size; export it with a fixed height and width")


def _head(source: Tensor, output: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logits and the probabilities, whichever of them the model gives."""

    def flat(tensor: Tensor) -> Tensor:
        return layers.reshape(layers.convert(tensor), (1, output.size))

    probe = Model(flatbuffer.write([source], [flat(output)]))([np.zeros(source.shape, source.dtype)])[0]
    last = output.producer
    while last and last.kind in _RELABELLING:
        last = last.operands[0].producer
    if last and last.kind == "SOFTMAX":
        logits = layers.multiply(flat(last.operands[0]), last.options.beta)
        return logits, layers.reshape(layers.convert(output), (output.size,))
    logits = flat(last.operands[0] if last and last.kind == "LOGISTIC" else output)
    if output.size == 1:  # a binary classifier scores class 1 alone
        logits = layers.dense(logits, np.array([[0.0, 1.0]]))
    elif probe.min() >= 0 and abs(probe.sum() - 1) < 0.01 and not (last and last.kind == "LOGISTIC"):
        logits = layers.apply("LOG", [layers.add(logits, 1e-9)], logits.shape)  # such as a mean of softmaxes
    return logits, layers.softmax(logits)


def find_sites(source: Tensor, logits: Tensor) -> list[Site]:
    variable, ops = {source}, []
    for op in ops_between([source], [logits]):
        if variable.intersection(op.operands):  # the others, such as float16's DEQUANTIZE, only prepare weights
            variable.update(op.outputs)
            ops.append(op)
    last_use = {tensor: op for op in ops for tensor in op.operands}
    total = sum(op.macs for op in ops)

    def site(tensor: Tensor, number: int, macs: int) -> Site:
        first = _permutes(tensor.producer, (0, 3, 1, 2)) or _permutes(last_use.get(tensor), (0, 2, 3, 1))
        first |= not number and len(tensor.shape) == 4 and tensor.shape[1] in (1, 3) and tensor.shape[3] > 4
        kind = tensor.producer.kind if tensor.producer else "INPUT"
        return Site(number, tensor, kind, macs, weight_bytes([source], [tensor]), first)

    sites, live, macs = [site(source, 0, 0)], {source}, 0
    for op in ops:
        live = {tensor for tensor in live.union(op.outputs) if last_use.get(tensor, op) is not op}
        macs += op.macs
        if len(live) == 1 and macs < total and (tensor := next(iter(live))).dtype in CUT_TYPES and tensor.shape:
            sites.append(site(tensor, len(sites), macs))
    return sites


def _permutes(op: Op | None, order: tuple[int, ...]) -> bool:
    return op is not None and op.kind == "TRANSPOSE" and op.operands[1].data == np.array(order, "<i4").tobytes()
