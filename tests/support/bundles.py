"""Small bundles with random weights, made without TensorFlow.

The network takes 8×8 RGB images and has four stages, each with an exit. Its exits are confident on about half of
`toy_images`, and its last codec level is nearly exact.
"""

import numpy as np

from cascade_core.bundle import Bundle
from cascade_core.manifest import (
    FORMAT,
    Attempt,
    Cut,
    InputSpec,
    Level,
    Manifest,
    OperatingPoint,
    Stage,
    TensorSpec,
    Transform,
)
from cascade_models.graph import flatbuffer, layers
from cascade_models.graph.nodes import Tensor

LABELS = ("cat", "dog", "fox", "owl")
SHAPE = (8, 8, 3)
WIDTH = 64
FINE = (Attempt(2),)


def toy_images(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, *SHAPE), dtype=np.uint8)


def toy_bundle(cuts=1, seed=0, attempts=FINE, device_exits=1):
    """A bundle whose device and cloudlet have `device_exits` and one exit, and whose last tier has the final one."""
    rng = np.random.default_rng(seed)
    sample = Tensor(SHAPE, "uint8", layers.affine(1 / 64, 128))
    x = layers.reshape(layers.convert(sample), (1, sample.size))
    x = layers.dense(x, rng.normal(size=(sample.size, WIDTH)) / sample.size**0.5)
    readout = rng.normal(size=(WIDTH, len(LABELS))) * 4 / WIDTH**0.5

    count = device_exits + max(cuts, 1)
    parts, stages, source = {}, [], sample
    for number in range(count):
        scores = layers.softmax(layers.dense(x, readout))
        last = number == count - 1
        parts[f"stage{number}.tflite"] = flatbuffer.write([source], [scores] if last else [scores, x])
        reads = ("activation",) if number else ("sample",)
        stages.append(Stage(f"stage{number}.tflite", reads, ("scores",) if last else ("scores", "activation")))
        source = x
        x = layers.dense(x, np.eye(WIDTH) + rng.normal(size=(WIDTH, WIDTH)) * 0.3 / WIDTH**0.5)

    tensor, flat = Tensor((1, WIDTH)), Tensor((WIDTH,))
    if cuts:
        parts["analysis.tflite"] = flatbuffer.write([tensor], [layers.reshape(tensor, flat.shape)])
        parts["synthesis.tflite"] = flatbuffer.write([flat], [layers.reshape(flat, tensor.shape)])
        parts["order.bin"] = np.arange(WIDTH, dtype="<i4").tobytes()
    levels = (
        Level("lossless", bytes=260),
        Level("transform", step=1.0, bands=2, bytes=20, disagreement=0.15),
        Level("transform", step=0.002, bands=2, bytes=95, disagreement=0.001),
    )
    transform = Transform("analysis.tflite", "synthesis.tflite", "order.bin", (WIDTH // 2, WIDTH // 2))
    spec = TensorSpec(tensor.shape, "float32")

    def point(threshold, attempts, budget, local, size):
        return OperatingPoint(
            (threshold,) * (count - 1), tuple(attempts) if cuts else (), budget, budget / 2, local, size
        )

    manifest = Manifest(
        format=FORMAT,
        labels=LABELS,
        input=InputSpec(TensorSpec(SHAPE, "uint8"), "signed"),
        stages=tuple(stages),
        cuts=tuple(Cut(device_exits + number, "activation", spec, levels, 2, transform) for number in range(cuts)),
        points=(
            point(1.0, [Attempt(0)], 0.0, 0.0, 276),
            point(0.99, attempts, 0.005, 0.3, 78),
            point(0.9, attempts, 0.01, 0.55, 50),
            point(0.7, attempts, 0.05, 0.75, 28),
        ),
        default_point=2,
        parts={},
        device_share=0.5,
        curve=((0.0, 1.0, 0.0, 0.2), (0.7, 0.75, 28.0, 0.025), (0.9, 0.55, 50.0, 0.005), (1.0, 0.0, 111.0, 0.001)),
    )
    return Bundle.create(manifest, parts)
