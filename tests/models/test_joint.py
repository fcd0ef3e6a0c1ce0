import numpy as np
import pytest

from cascade_core.errors import InputError
from cascade_models.framework import keras
from cascade_models.joint import train_jointly

layers = keras.layers


def rings(count, seed):
    """Two classes that no line separates, among noise."""
    x = np.random.default_rng(seed).normal(size=(count, 8)).astype(np.float32)
    return x, (np.hypot(x[:, 0], x[:, 1]) > 1.18).astype(np.int64)


def linear_fit_error(features, y):
    features = np.c_[features, np.ones(len(y))]
    return np.mean((features @ np.linalg.lstsq(features, y)[0] - y) ** 2)


def test_the_first_layer_learns_from_its_own_exit():
    keras.utils.set_random_seed(0)
    x, y = rings(6400, 0)
    first = layers.Dense(24, activation="relu")
    # The dead layer lets no gradient back from the output, so only an exit can move the first one.
    dead = layers.Dense(
        4, activation="relu", kernel_initializer="zeros", bias_initializer=keras.initializers.Constant(-1)
    )
    model = keras.Sequential([keras.Input((8,)), first, dead, layers.Dense(2)])
    unseen, truth = rings(2000, 1)
    before = linear_fit_error(first(unseen), truth)
    train_jointly(model, x, y, epochs=20)
    assert linear_fit_error(first(unseen), truth) < 0.95 * before


@pytest.mark.parametrize(("outputs", "activation"), [(3, "softmax"), (1, "sigmoid")])
def test_a_nested_frozen_residual_model_keeps_its_answers_without_labels(outputs, activation, tmp_path):
    keras.utils.set_random_seed(0)
    image = keras.Input((6, 6, 2))
    x = layers.Conv2D(4, 3, padding="same", activation="relu")(image)
    base = keras.Model(image, layers.Add()([x, layers.Conv2D(4, 1)(x)]))
    base.trainable = False
    model = keras.Sequential([keras.Input((6, 6, 2)), base, layers.Flatten(), layers.Dense(outputs, activation)])
    samples = np.random.default_rng(0).normal(size=(256, 6, 6, 2)).astype(np.float32)
    model.save(tmp_path / "frozen.keras")
    model = keras.models.load_model(tmp_path / "frozen.keras")
    stem = model.layers[0].layers[1]
    answers, kernel = model.predict_on_batch(samples), stem.kernel.numpy()
    train_jointly(model, samples)
    assert not np.array_equal(stem.kernel.numpy(), kernel)
    model.save(tmp_path / "tuned.keras")
    np.testing.assert_allclose(keras.models.load_model(tmp_path / "tuned.keras")(samples), answers, atol=0.02)


def test_a_model_without_hidden_layers_is_refused():
    with pytest.raises(InputError, match="no hidden layer"):
        train_jointly(keras.Sequential([keras.Input((8,)), layers.Dense(2)]), *rings(64, 0))
