"""Plain layer stacks that train with batch normalisation and ship without it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from cascade_models.folding import fold_into
from cascade_models.framework import keras
from cascade_models.recipes.datasets import CLASSES

layers = keras.layers


@dataclass(frozen=True)
class Convolution:
    """A ReLU convolution, max-pooled over 3×3 windows at stride 2 unless `pool` is None."""

    filters: int
    size: int
    padding: Literal["same", "valid"] = "same"
    pool: Literal["same", "valid"] | None = "same"


@dataclass(frozen=True)
class Dense:
    """A fully connected ReLU layer, and the dropout rate after it."""

    units: int
    dropout: float = 0.0


Hidden = Convolution | Dense


def stack(shape: tuple[int, ...], hidden: Sequence[Hidden], *, normalised: bool) -> Any:
    """Return a Keras model from images to logits: the form that trains if `normalised`, else the form that ships."""
    image = x = keras.Input(shape, name="image")
    for number, layer in enumerate(hidden, 1):
        own = {"name": f"hidden{number}", "use_bias": not normalised, "activation": None if normalised else "relu"}
        if isinstance(layer, Dense):
            x = layers.Dense(layer.units, **own)(_flat(x))
        else:
            x = layers.Conv2D(layer.filters, layer.size, padding=layer.padding, **own)(x)
            if layer.pool:
                x = layers.MaxPooling2D(3, 2, layer.pool)(x)
        if normalised:
            # With no learnt scale the normalisation keeps order, so it can follow the pooling, on a quarter of
            # the values, and still fold into the layer before it.
            x = layers.ReLU()(layers.BatchNormalization(scale=False, momentum=0.9, name=f"norm{number}")(x))
            if isinstance(layer, Dense) and layer.dropout:
                x = layers.Dropout(layer.dropout)(x)
    return keras.Model(image, layers.Dense(CLASSES, name="logits")(_flat(x)))


def fold(trained: Any, hidden: Sequence[Hidden]) -> Any:
    """Return the same function as `trained`, with each normalisation folded into its layer's weights."""
    plain = stack(trained.input_shape[1:], hidden, normalised=False)
    for number in range(1, len(hidden) + 1):
        (kernel,) = trained.get_layer(f"hidden{number}").get_weights()
        plain.get_layer(f"hidden{number}").set_weights(fold_into(kernel, trained.get_layer(f"norm{number}")))
    plain.get_layer("logits").set_weights(trained.get_layer("logits").get_weights())
    return plain


def _flat(x: Any) -> Any:
    return layers.Flatten()(x) if len(x.shape) > 2 else x
