"""Distils the full model into an exit's head, and adds that head to the graph."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from cascade_core.interpreter import Array
from cascade_models.exits.design import Design
from cascade_models.exits.plan import Plan
from cascade_models.folding import fold_into
from cascade_models.framework import keras, tf
from cascade_models.graph import layers
from cascade_models.graph.nodes import Tensor
from cascade_models.muon import step_kernel

_TEMPERATURE = 2.0
_HINTS = 64
_WORK = 3.5e12  # multiply-adds of forward passes, at full effort
_MOST_SEEN = 1_200_000  # views, at full effort
_WORK_PER_VALUE = 100  # what moving an activation costs TensorFlow, in multiply-adds


@dataclass(frozen=True)
class Teacher:
    """What a head learns, one row a view."""

    logits: Array
    hints: Array | None = None  # the strongest components of the full model's last features
    temperature: float = _TEMPERATURE

    @classmethod
    def of(cls, logits: Array, features: Array) -> "Teacher":
        features = features.reshape(len(features), -1).astype(np.float32)
        features -= features.mean(axis=0)
        covariance = features[:4000].T @ features[:4000]
        axes = np.random.default_rng(0).normal(size=(len(covariance), _HINTS)).astype(np.float32)
        for _ in range(4):  # subspace iteration
            axes = np.linalg.qr(covariance @ axes)[0]
        hints = features @ axes
        return cls(logits, hints / (hints.std() + 1e-9))


@dataclass(frozen=True)
class Head:
    """Trained weights, in the order of the design's layers. They read (pooled input - mean) / deviation."""

    mean: Array
    deviation: Array
    weights: list[tuple[Array, Array]]
    prior_gain: float

    def attach(self, design: Design, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """Return the head's logits and last features."""
        (kernel, bias), *rest = self.weights
        x = pooled
        if design.convolutions and design.convolutions[0].size > 1:  # padding must read as the mean
            x, kernel = layers.add(x, -self.mean), kernel / self.deviation[:, None]
        else:
            mean, deviation = (np.resize(values, kernel.shape[-2]) for values in (self.mean, self.deviation))
            kernel = kernel / deviation[:, None]
            bias = bias - mean @ kernel.reshape(kernel.shape[-2:])
        weights = [(kernel, bias), *rest]
        for layer in design.convolutions:
            kernel, bias = weights.pop(0)
            x = layers.conv(x, kernel, bias, layer.stride, layer.depthwise)
        x = layers.pool(x, x.shape[1], x.shape[2]) if design.averages else x
        x = layers.reshape(x, (1, x.size))
        x = layers.dense(x, *weights.pop(0), relu=True) if design.hidden else x
        return layers.dense(x, *weights.pop()), x


def train(plan: Plan, values: dict[Tensor, Array], teacher: Teacher, effort: float = 1.0) -> Head:
    """`values` holds the plan's pooled input, and its prior if it has one."""
    design, inputs = plan.design, values[plan.pooled]
    priors = values[plan.prior] if plan.prior else np.zeros((len(inputs), 1), np.float32)
    hints = teacher.hints if design.convolutions and design.hidden >= 128 else None
    hints = np.zeros((len(inputs), 0), np.float32) if hints is None else hints
    mean, deviation = _moments(inputs[:2000].astype(np.float32))

    work = design.macs + _WORK_PER_VALUE * sum(map(prod, design.grids))
    effort = effort if design.convolutions else 1
    # Under a short effort, large and small heads see as many views, or an audition would favour the small.
    wanted = effort * min((15 if plan.prior else 30) * max(len(inputs), 1000), _MOST_SEEN)
    seen = min(wanted, max(effort, 1) * _WORK / work)
    batch = 64 if seen < 250_000 else 128 if seen < 800_000 else 256
    steps = max(100, int(seen / batch))

    keras.utils.set_random_seed(0)
    model = _keras_model(design, plan.prior is not None, hints.shape[1])
    gain = keras.Variable(1.0)
    kernels = [layer.kernel for layer in model.layers if isinstance(layer, keras.layers.Conv2D)]
    velocities = [tf.Variable(tf.zeros(kernel.shape)) for kernel in kernels]
    others = [*(v for v in model.trainable_variables if not any(v is kernel for kernel in kernels)), gain]
    peak = 1e-3 if plan.prior else 2e-2 if design.convolutions else 3e-3
    if not design.convolutions and not design.hidden:  # each step moves a logit by all of its weights at once
        peak = min(peak, 0.04 / prod(design.grids[0]) ** 0.5)
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, steps - steps // 10, warmup_target=peak, warmup_steps=steps // 10
    )
    optimizer = keras.optimizers.AdamW(rate, weight_decay=0.05, beta_2=0.99)
    optimizer.exclude_from_weight_decay([gain])
    optimizer.build(others)

    @tf.function(autograph=False)  # type: ignore[untyped-decorator]
    def step(x: Any, prior: Any, wanted: Any, hinted: Any) -> None:
        with tf.GradientTape() as tape:
            logits, guessed = model((tf.cast(x, tf.float32) - mean) / deviation, training=True)
            softened = (logits + gain * prior) / teacher.temperature
            loss = tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(wanted / teacher.temperature), softened)
            loss = tf.reduce_mean(loss) * teacher.temperature**2
            if hints.size:
                loss += 2 * tf.reduce_mean((guessed - hinted) ** 2)
        of_kernels, of_others = tape.gradient(loss, (kernels, others), unconnected_gradients="zero")
        for kernel, velocity, gradient in zip(kernels, velocities, of_kernels, strict=True):
            step_kernel(kernel, velocity, gradient, optimizer.learning_rate / peak)
        optimizer.apply(of_others, others)

    rng = np.random.default_rng(0)
    order = np.concatenate([rng.permutation(len(inputs)) for _ in range(steps * batch // len(inputs) + 1)])
    for rows in order[: steps * batch].reshape(steps, batch):
        step(inputs[rows], priors[rows].astype(np.float32), teacher.logits[rows].astype(np.float32), hints[rows])
    return Head(mean, deviation, _folded(model), float(gain))


def _folded(model: Any) -> list[tuple[Array, Array]]:
    """Return each layer's kernel and bias, with the normalisation that follows it folded in."""
    weights: list[Any] = []
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            (kernel,) = weights.pop()
            weights.append(fold_into(kernel, layer))
        elif layer.weights and layer.name != "hints":
            weights.append(layer.get_weights())
    return weights


def _moments(inputs: Array) -> tuple[Array, Array]:
    """One mean and deviation a channel. The floor keeps a nearly dead channel from being blown up."""
    deviation = inputs.std(axis=(0, 1, 2))
    return inputs.mean(axis=(0, 1, 2)), np.maximum(deviation, 0.5 * np.median(deviation[deviation > 0].tolist() or 1))


def _keras_model(design: Design, corrects: bool, hints: int) -> Any:
    x = source = keras.Input(design.grids[0])
    for layer, grid in zip(design.convolutions, design.grids, strict=False):
        settings = {"strides": layer.stride, "padding": "same", "use_bias": False}
        if layer.depthwise:
            start = keras.initializers.RandomNormal(0.1, 0.25)
            x = keras.layers.DepthwiseConv2D(layer.kernel(grid), depthwise_initializer=start, **settings)(x)
        else:
            x = keras.layers.Conv2D(layer.width, layer.kernel(grid), kernel_initializer="lecun_uniform", **settings)(x)
        x = keras.layers.ReLU()(keras.layers.BatchNormalization(scale=False, momentum=0.9)(x))
    x = keras.layers.GlobalAveragePooling2D()(x) if design.averages else keras.layers.Flatten()(x)
    x = keras.layers.Dropout(0.2)(x) if corrects else x
    x = keras.layers.Dense(design.hidden, "relu")(x) if design.hidden else x
    logits = keras.layers.Dense(design.classes, kernel_initializer="zeros")(x)
    return keras.Model(source, [logits, keras.layers.Dense(hints, name="hints")(x) if hints else logits])
