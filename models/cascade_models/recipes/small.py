"""The paper's two small networks."""

from dataclasses import replace

from cascade_models.recipes.augment import deform, mirror_and_shift
from cascade_models.recipes.networks import Convolution, Dense
from cascade_models.recipes.training import Recipe

MNIST = Recipe(
    name="mnist",
    shape=(28, 28, 1),
    hidden=(Dense(800), Dense(1200), Dense(1600, dropout=0.1), Dense(1600, dropout=0.1)),
    augment=deform,
    epochs=40,
    batch=250,
    rate=0.1,
    weight_decay=3e-4,
)

CIFAR10 = Recipe(
    name="cifar10",
    shape=(32, 32, 3),
    hidden=(
        Convolution(64, 5, padding="valid"),
        Convolution(64, 5),
        Convolution(64, 5, pool="valid"),
        Dense(1024, dropout=0.1),
    ),
    augment=mirror_and_shift,
    epochs=18,
    batch=200,
    rate=0.05,
    weight_decay=1e-3,
)


def first_layers(recipe: Recipe, depth: int) -> Recipe:
    """Return the recipe for the path to one exit as a network of its own, for Table 7's from-scratch column."""
    # A softmax on thousands of features needs a lower rate. These networks get a third of the epochs, to save time.
    epochs = -(-recipe.epochs // 3)
    return replace(recipe, name=f"{recipe.name}-{depth}", hidden=recipe.hidden[:depth], epochs=epochs, rate=0.004)
