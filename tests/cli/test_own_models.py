"""Models as users bring them: from Keras, from Teachable Machine, and for sensors."""

import json
from pathlib import Path

import numpy as np
import pytest
import tf_keras

from cascade_cli.main import main
from cascade_core.bundle import Bundle
from cascade_core.errors import InputError
from cascade_core.interpreter import Model
from cascade_models.classifier import open_classifier
from cascade_models.convert import convert_keras, load_keras
from cascade_models.framework import keras, tf
from cascade_models.joint import train_jointly
from cascade_models.network import NORMALIZATIONS, Network
from tests.support import networks

L = keras.layers
SHAPE = (networks.SIDE, networks.SIDE, 3)


@pytest.fixture(autouse=True)
def seeded_and_brief(monkeypatch):
    keras.utils.set_random_seed(0)
    monkeypatch.setattr("cascade_models.exits.training._WORK", 2e9)


def transfer_model():
    x = source = keras.Input(SHAPE)
    x = L.ReLU(6)(L.BatchNormalization()(L.Conv2D(12, 3, 2, "same")(x)))
    x = L.Add()([x, L.Conv2D(12, 3, padding="same", activation="relu")(x)])
    backbone = keras.Model(source, L.Conv2D(24, 3, padding="same", activation="relu")(x))
    augmentation = keras.Sequential([L.RandomFlip(), L.RandomRotation(0.2)])
    head = [L.GlobalAveragePooling2D(), L.Dropout(0.2), L.Dense(3, "softmax")]
    return keras.Sequential([keras.Input(SHAPE), augmentation, L.Rescaling(1 / 127.5, -1), backbone, *head])


def gives_the_same(path, model, sample, normalize="raw"):
    network = Network.of(open_classifier(path), networks.LABELS, NORMALIZATIONS[normalize])
    expected = np.asarray(model(sample[None].astype(np.float32), training=False))[0]
    return Model(network.whole())([sample])[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("form", ["model.keras", "model.h5", "saved", "half.tflite"])
def test_a_transfer_learning_model_opens_in_every_form(tmp_path, form):
    model, path = transfer_model(), tmp_path / form
    if form == "saved":
        keras.Sequential([keras.Input(SHAPE), *model.layers[1:]]).export(path, verbose=False)
    elif form == "half.tflite":
        model.set_weights([weights.astype(np.float16) for weights in model.get_weights()])
        converter = tf.lite.TFLiteConverter.from_keras_model(keras.Sequential([keras.Input(SHAPE), *model.layers[1:]]))
        converter.optimizations, converter.target_spec.supported_types = [tf.lite.Optimize.DEFAULT], [tf.float16]
        path.write_bytes(converter.convert())
    else:
        model.save(path)
    assert gives_the_same(path, model, networks.pictures(1)[0][0])
    assert {(1, 12, 12, 12), (1, 24)} <= {site.tensor.shape for site in open_classifier(path).sites}


def test_an_export_with_live_augmentation_is_refused_with_the_remedy(tmp_path):
    transfer_model().export(tmp_path / "saved", verbose=False)
    with pytest.raises(InputError, match=r"give the \.keras file"):
        open_classifier(tmp_path / "saved")


def test_a_teachable_machine_export_opens():
    """The file has random weights and was saved by Keras 2 in Teachable Machine's layout. So was the answer."""
    model = open_classifier(Path(__file__).with_name("teachable_machine.h5"))
    network = Network.of(model, networks.LABELS, NORMALIZATIONS["signed"])
    assert Model(network.whole())([np.full(SHAPE, (255, 0, 255), np.uint8)])[0] == pytest.approx(
        [0.324686, 0.375492, 0.299822], abs=1e-5
    )


def keras_2_model(preprocess):
    """As TensorFlow's transfer-learning tutorial builds it."""
    old = tf_keras.layers
    x = source = tf_keras.Input(SHAPE)
    x = old.ReLU(6.0)(old.BatchNormalization()(old.Conv2D(8, 3, 2)(x)))
    backbone = tf_keras.Model(source, old.Add()([x, old.DepthwiseConv2D(3, padding="same")(x)]))
    backbone.trainable = False
    source = tf_keras.Input(SHAPE)
    x = backbone(preprocess(tf_keras.Sequential([old.RandomFlip(), old.RandomRotation(0.2)])(source)), training=False)
    return tf_keras.Model(source, old.Dense(3, "softmax")(old.GlobalAveragePooling2D()(x)))


@pytest.mark.filterwarnings("ignore:You are saving")
@pytest.mark.parametrize("form", ["model.keras", "model.h5"])
def test_a_model_that_keras_2_saved_opens_and_trains_jointly(tmp_path, form):
    model, x = keras_2_model(tf_keras.applications.mobilenet_v2.preprocess_input), networks.pictures(64)[0]
    model.save(tmp_path / form)
    assert gives_the_same(tmp_path / form, model, x[0])
    train_jointly(loaded := load_keras(tmp_path / form), x.astype(np.float32), np.arange(64) % 3, epochs=1)
    assert not np.allclose(loaded.get_weights()[0], model.get_weights()[0])


@pytest.mark.filterwarnings("ignore:You are saving")
def test_code_inside_a_keras_2_file_is_not_run(tmp_path):
    keras_2_model(tf_keras.layers.Lambda(lambda x: x / 255)).save(tmp_path / "a.h5")
    with pytest.raises(InputError, match="Lambda layer"):
        open_classifier(tmp_path / "a.h5")


def test_arrays_that_are_not_pixels_are_pointed_to_the_one_normalisation_that_fits(tmp_path, capsys):
    (tmp_path / "a.tflite").write_bytes(convert_keras(transfer_model()))
    np.savez(tmp_path / "a.npz", x=np.full((20, *SHAPE), -1.5))
    assert main(["build", f"{tmp_path}/a.tflite", "--data", f"{tmp_path}/a.npz", "-o", f"{tmp_path}/a.cascade"]) == 2
    assert "holds no pixels for this model; if its arrays" in capsys.readouterr().err


def test_a_recurrent_model_is_refused_with_the_remedy(tmp_path):
    keras.Sequential([keras.Input((8, 2)), L.LSTM(4), L.Dense(3)]).save(tmp_path / "a.keras")
    with pytest.raises(InputError, match=r"unroll=True"):
        open_classifier(tmp_path / "a.keras")


def test_a_sensor_model_builds_from_arrays_with_joint_training(tmp_path, capsys):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1500)
    waves = np.sin(np.arange(64)[:, None] * (y[:, None, None] + 1) / 3 + rng.uniform(0, 7, (1500, 1, 3)))
    x = (waves + rng.normal(0, 1, waves.shape)).astype(np.float32)
    np.savez(tmp_path / "train.npz", x=x[:1000], y=y[:1000])
    np.savez(tmp_path / "test.npz", x=x[1000:], y=y[1000:])
    hidden = [L.Conv1D(16, 7, 2, activation="relu"), *(L.Conv1D(32, 5, activation="relu") for _ in range(2))]
    model = keras.Sequential([keras.Input((64, 3)), *hidden, L.GlobalAveragePooling1D(), L.Dense(3, "softmax")])
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(x[:1000], y[:1000], epochs=2, verbose=0)
    model.save(tmp_path / "a.keras")

    words = ["--data", f"{tmp_path}/train.npz", "--normalize", "none", "--max-accuracy-loss", "0.03", "--joint"]
    assert main(["build", f"{tmp_path}/a.keras", *words, "-o", f"{tmp_path}/a.cascade"]) == 0
    assert "Sending the input losslessly" in capsys.readouterr().out
    assert Bundle.open(tmp_path / "a.cascade").default_point.max_accuracy_loss == 0.03
    assert main(["evaluate", f"{tmp_path}/a.cascade", "--data", f"{tmp_path}/test.npz", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["accuracy"] > found["base_accuracy"] - 0.04 > 0.85 and found["local_share"] > 0.5
