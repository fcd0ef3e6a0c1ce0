"""Training a recipe's network in few epochs, with a checkpoint after each."""

import io
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cascade_core.files import write_atomic
from cascade_models.framework import keras, tf
from cascade_models.muon import step_kernel
from cascade_models.recipes.datasets import Dataset, Floats, Split, unit
from cascade_models.recipes.networks import Hidden, fold, stack

log = logging.getLogger(__name__)

_MOMENTUM = 0.9
_WARM_UP = 0.05  # The share of the steps over which the rate rises; it then falls linearly to zero.


@dataclass(frozen=True)
class Recipe:
    """A network and how to train it."""

    name: str
    shape: tuple[int, int, int]
    hidden: tuple[Hidden, ...]
    augment: Callable[[Floats, np.random.Generator], Floats]
    epochs: int
    batch: int
    rate: float
    weight_decay: float


def train(recipe: Recipe, data: Dataset, checkpoint: Path) -> Any:
    """Return the trained network as a Keras model, going on from `checkpoint` if that exists."""
    keras.utils.set_random_seed(0)
    model = stack(recipe.shape, recipe.hidden, normalised=True)
    velocities = [tf.Variable(tf.zeros(weight.shape)) for weight in model.trainable_weights]
    state = [*model.weights, *velocities]
    step = _make_step(model, velocities, recipe)
    batch = min(recipe.batch, len(data.train))
    steps = len(data.train) // batch
    for epoch in range(_restore(checkpoint, state), recipe.epochs):
        started = time.process_time()
        rng = np.random.default_rng(epoch)
        loss = 0.0
        for index, rows in enumerate(rng.permutation(len(data.train))[: steps * batch].reshape(steps, batch)):
            done = (epoch * steps + index + 0.5) / (recipe.epochs * steps)
            pace = np.float32(min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP)))
            loss += float(step(recipe.augment(unit(data.train.x[rows]), rng), data.train.y[rows], tf.constant(pace)))
        _save(checkpoint, state, epoch + 1)
        log.info(
            "%s: epoch %d of %d, loss %.4f, validation error %.2f%%, %.0f s of CPU",
            *(recipe.name, epoch + 1, recipe.epochs, loss / steps),
            *(100 * error(model, data.validation), time.process_time() - started),
        )
    return fold(model, recipe.hidden)


def error(model: Any, split: Split) -> float:
    """Return the share of `split` that a Keras model gets wrong."""
    answers = [model.predict_on_batch(unit(split.x[at : at + 250])).argmax(1) for at in range(0, len(split), 250)]
    return float(np.mean(np.concatenate(answers) != split.y))


def _make_step(model: Any, velocities: list[Any], recipe: Recipe) -> Any:
    """Nesterov momentum, and orthogonalised steps for convolutions."""
    weights = [weight.value for weight in model.trainable_weights]

    def step(images: Any, labels: Any, pace: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(images, training=True)))
        for weight, velocity, gradient in zip(weights, velocities, tape.gradient(loss, weights), strict=True):
            if len(weight.shape) == 4:
                step_kernel(weight, velocity, gradient, pace)
            else:
                decayed = gradient + recipe.weight_decay * weight if len(weight.shape) == 2 else gradient
                tf.raw_ops.ResourceApplyMomentum(
                    var=weight.handle,
                    accum=velocity.handle,
                    lr=pace * recipe.rate,
                    grad=decayed,
                    momentum=_MOMENTUM,
                    use_nesterov=True,
                )
        return loss

    return tf.function(step, autograph=False)


def _save(checkpoint: Path, state: list[Any], epochs_done: int) -> None:
    archive = io.BytesIO()
    np.savez(archive, *(variable.numpy() for variable in state), epochs_done=epochs_done)
    write_atomic(checkpoint, archive.getvalue())


def _restore(checkpoint: Path, state: list[Any]) -> int:
    if not checkpoint.exists():
        return 0
    with np.load(checkpoint) as saved:
        for index, variable in enumerate(state):
            variable.assign(saved[f"arr_{index}"])
        return int(saved["epochs_done"])
