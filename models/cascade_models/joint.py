"""Training all layers of a Keras model at once, on the weighted loss of all exits (the paper's section 3.1).

The exits used here are thrown away. What remains is a network whose early layers already separate the classes,
on which `build` then fits its exits as it would on any other.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from cascade_core.errors import InputError
from cascade_core.interpreter import Array
from cascade_models.framework import keras, tf

log = logging.getLogger(__name__)

MAX_EXITS = 4
_BATCH = 64
_GRID = 4  # Feature maps are pooled to at most this many positions a side.
_EXIT_WEIGHT = 0.3  # of each exit's loss, where the network's own output has 1
_EXIT_RATE = 3e-3
_NETWORK_RATE = 1e-4


def train_jointly(model: Any, x: Array, y: Array | None = None, epochs: int = 3) -> None:
    """Fine-tune `model` in place on inputs `x`. Without class numbers `y`, it learns from its own answers."""
    for layer in _layers(model):
        layer.trainable = True
    hidden, outputs = _run_tapped(model, x[:_BATCH])
    if not hidden:
        raise InputError("the model has no hidden layer that could feed an exit; leave out --joint")
    logits_of = _logits_reader(np.asarray(outputs).reshape(len(outputs), -1))
    classes = logits_of(outputs).shape[1]
    if y is None:
        answers = [logits_of(model.predict_on_batch(x[at : at + _BATCH])) for at in range(0, len(x), _BATCH)]
        targets = tf.nn.softmax(tf.concat(answers, 0)).numpy()
    else:
        targets = np.eye(classes, dtype=np.float32)[y]

    exits = [_Exit(_pooled(tensor), classes) for tensor in hidden]
    steps = -(-len(x) // _BATCH)
    variables = [weight.value if isinstance(weight, keras.Variable) else weight for weight in model.trainable_weights]
    groups = [
        (weights, keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(rate, epochs * steps)))
        for weights, rate in [
            (model.trainable_weights, _NETWORK_RATE),
            ([weight for head in exits for weight in head.layer.trainable_weights], _EXIT_RATE),
        ]
    ]

    def step(inputs: Any, wanted: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(variables)  # also those that were loaded frozen
            hidden, outputs = _run_tapped(model, inputs)
            logits = [head(_pooled(tensor)) for head, tensor in zip(exits, hidden, strict=True)] + [logits_of(outputs)]
            losses = tf.stack([tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(wanted, z)) for z in logits])
            loss = _EXIT_WEIGHT * tf.reduce_sum(losses[:-1]) + losses[-1]
        gradients = tape.gradient(loss, [weights for weights, _ in groups], unconnected_gradients="zero")
        for (weights, optimizer), gradient in zip(groups, gradients, strict=True):
            optimizer.apply(gradient, weights)
        return losses

    compiled = tf.function(step, autograph=False)
    for epoch in range(epochs):
        batches = np.array_split(np.random.default_rng(epoch).permutation(len(x)), steps)
        losses = np.mean([compiled(x[rows], targets[rows]) for rows in batches], axis=0)
        if not np.isfinite(losses).all():
            raise InputError("joint training diverged; check --normalize, or leave out --joint")
        log.info("Joint training, epoch %d of %d: loss at each exit %s", epoch + 1, epochs, losses.round(3))


class _Exit:
    """A linear classifier that starts at zero, so that it cannot disturb the network before it has learnt."""

    def __init__(self, features: Any, classes: int) -> None:
        self._mean = tf.reduce_mean(features, 0)
        self._deviation = tf.math.reduce_std(features - self._mean) + 1e-6
        self.layer = keras.layers.Dense(classes, kernel_initializer="zeros")
        self.layer.build(features.shape)

    def __call__(self, features: Any) -> Any:
        return self.layer((features - self._mean) / self._deviation)


def _pooled(tensor: Any) -> Any:
    tensor = tf.cast(tensor, tf.float32)
    if 2 < len(tensor.shape) <= 5:
        window = [-(-side // _GRID) for side in tensor.shape[1:-1]]
        tensor = tf.nn.avg_pool(tensor, window, window, "SAME")
    return tf.reshape(tensor, (tensor.shape[0], -1))


def _logits_reader(probe: Array) -> Callable[[Any], Any]:
    """Return what turns the model's output into logits, be it logits, probabilities or one score for class 1."""
    binary = probe.shape[1] == 1
    probabilities = probe.min() >= 0 and (probe.max() <= 1 if binary else np.allclose(probe.sum(1), 1, atol=0.01))

    def read(outputs: Any) -> Any:
        flat = tf.reshape(tf.cast(outputs, tf.float32), (-1, probe.shape[1]))
        if binary:
            flat = tf.concat([1 - flat if probabilities else tf.zeros_like(flat), flat], 1)
        return tf.math.log(flat + 1e-12) if probabilities else flat

    return read


def _run_tapped(model: Any, inputs: Any) -> tuple[list[Any], Any]:
    """Return the hidden tensors that get an exit, and the output.

    Watching the layers as they run, rather than reading the graph, also serves nested and subclassed models.
    """
    sums: list[Any] = []
    fed: list[Any] = []
    with ExitStack() as watching:
        for layer in set(_layers(model)):
            if type(layer).__name__ == "Add":  # of Keras 2 or 3
                watching.enter_context(_watched(layer, lambda _, output: sums.append(output)))
            elif hasattr(layer, "kernel") or hasattr(layer, "pointwise_kernel"):
                watching.enter_context(_watched(layer, lambda source, _: fed.append(source)))
        # Not in training mode: a few thousand samples should not overwrite the normalisations' statistics.
        outputs = model(inputs, training=False)
    # A residual network can be cut only where its branches have met. In a chain, the first weighted layer is fed
    # the raw input, and the last one is the network's own exit.
    places = sums or fed[1:-1]
    count = min(MAX_EXITS, len(places))
    return [places[(2 * number + 1) * len(places) // (2 * count)] for number in range(count)], outputs


def _layers(model: Any) -> Iterator[Any]:
    yield model
    for layer in model.layers:
        yield from _layers(layer) if hasattr(layer, "layers") else [layer]


@contextmanager
def _watched(layer: Any, record: Callable[[Any, Any], None]) -> Iterator[None]:
    original = layer.call

    def call(source: Any, *others: Any, **options: Any) -> Any:
        output = original(source, *others, **options)
        record(source, output)
        return output

    layer.call = call
    try:
        yield
    finally:
        del layer.call
