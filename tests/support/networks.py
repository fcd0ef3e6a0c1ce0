"""A small convolutional classifier with random filters, and pictures that it sorts well, made without TensorFlow."""

from functools import cache

import numpy as np

from cascade_core.interpreter import Model
from cascade_models.classifier import read_classifier
from cascade_models.dataset import Samples
from cascade_models.graph import flatbuffer, layers
from cascade_models.graph.nodes import Tensor
from cascade_models.network import NORMALIZATIONS, Network

LABELS = ("red", "green", "blue")
SIDE = 24


def pictures(count, seed=0):
    """Blotchy pictures, each labelled with the colour that it has most of."""
    rng = np.random.default_rng(seed)
    blotches = rng.normal(0, 30, (count, 6, 6, 3)).repeat(4, axis=1).repeat(4, axis=2)
    x = (128 + blotches + rng.normal(0, 25, (count, 1, 1, 3))).clip(0, 255).astype(np.uint8)
    return x, x.mean(axis=(1, 2)).argmax(axis=1)


@cache
def model_bytes(width=16, channels_first=False):
    """Takes pixels in -1..1. Its sites 1 to 4 follow the convolutions."""
    rng = np.random.default_rng(width)
    source = Tensor((1, 3, SIDE, SIDE) if channels_first else (1, SIDE, SIDE, 3))
    x = layers.transpose(source, (0, 2, 3, 1)) if channels_first else source
    for channels, stride in ((width, 1), (width, 2), (2 * width, 1), (2 * width, 1)):
        kernel = rng.normal(0, (2 / 9 / x.shape[3]) ** 0.5, (3, 3, x.shape[3], channels))
        x = layers.conv(x, kernel, np.full(channels, 0.2), stride)
    features = layers.reshape(layers.pool(x, *x.shape[1:3]), (1, x.shape[3]))

    images, _ = pictures(300, seed=99)
    inputs = (images / 127.5 - 1).astype(np.float32)
    run = Model(flatbuffer.write([source], [features]))
    seen = np.concatenate(
        [run([row[None]])[0] for row in (inputs.transpose(0, 3, 1, 2).copy() if channels_first else inputs)]
    )
    readout = np.linalg.lstsq(np.c_[seen, np.ones(len(seen))], 30 * inputs.mean(axis=(1, 2)), rcond=1e-3)[0]
    return flatbuffer.write([source], [layers.dense(features, readout[:-1], readout[-1])])


def network(width=16, beside=None):
    return Network.of(read_classifier(model_bytes(width)), LABELS, NORMALIZATIONS["signed"], beside=beside)


def samples(network, count, seed=0):
    return Samples.of(network.spec, *pictures(count, seed))
