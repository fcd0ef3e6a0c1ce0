from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from cascade_core.errors import InputError
from cascade_core.manifest import InputSpec, TensorSpec
from cascade_models.recipes import photos, resnet50
from cascade_models.recipes.augment import deform
from cascade_models.recipes.datasets import Dataset, Split
from cascade_models.recipes.networks import Convolution, Dense, fold, stack
from cascade_models.recipes.training import Recipe, train

SPEC = InputSpec(TensorSpec((8, 8, 3), "uint8"), "imagenet")
HIDDEN = (Convolution(4, 3), Dense(8))


def test_folding_the_normalisations_keeps_the_function():
    rng = np.random.default_rng(0)
    model = stack((8, 8, 1), HIDDEN, normalised=True)
    for name in ("norm1", "norm2"):
        layer = model.get_layer(name)
        layer.set_weights([rng.uniform(0.2, 1, weight.shape) for weight in layer.weights])
    x = rng.random((16, 8, 8, 1), np.float32) * 5
    assert np.std(model(x), axis=0).min() > 0
    np.testing.assert_allclose(fold(model, HIDDEN)(x), model(x), atol=1e-4)


def test_training_that_was_stopped_ends_with_the_same_weights(tmp_path):
    rng = np.random.default_rng(0)
    split = Split(rng.integers(0, 256, (40, 8, 8, 1), np.uint8), rng.integers(0, 10, 40))
    data, recipe = Dataset(split, split, split), Recipe("toy", (8, 8, 1), HIDDEN, deform, 3, 20, 0.1, 1e-3)
    batches = []

    def counted(images, rng):
        batches.append(images)
        if len(batches) == 4:  # in the second epoch
            raise KeyboardInterrupt
        return deform(images, rng)

    with pytest.raises(KeyboardInterrupt):
        train(replace(recipe, augment=counted), data, tmp_path / "stopped.npz")
    resumed = train(replace(recipe, augment=counted), data, tmp_path / "stopped.npz")
    assert len(batches) == 4 + 2 * 2
    for ours, theirs in zip(
        resumed.get_weights(), train(recipe, data, tmp_path / "whole.npz").get_weights(), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def write_photos(folder, shades):
    for part in ("train", "val"):
        for name, shade in shades.items():
            (folder / part / name).mkdir(parents=True)
            for number in range(50):
                Image.new("L", (12, 9), shade).save(folder / part / name / f"{number}.png")


@pytest.mark.parametrize(
    ("count", "classes"), [(1000, {"n03888257": 201, "Class 7": 7}), (2, {"n00000020": 1, "n00000010": 0})]
)
def test_class_folders_bear_names_or_wordnet_ids(count, classes, tmp_path):
    write_photos(tmp_path, classes)  # each photo's shade is its class, modulo 250
    data = photos.load(tmp_path, [f"class_{number}" for number in range(count)], SPEC, 80)
    assert [len(split) for split in (data.train, data.validation, data.test)] == [40, 60, 80]
    assert np.array_equal(data.test.x[:, 0, 0, 0], data.test.y % 250)


def test_a_folder_of_an_unknown_class_is_refused(tmp_path):
    write_photos(tmp_path, {"cat": 0, "unicorn": 1})
    with pytest.raises(InputError, match="'unicorn' is not one of ImageNet's classes"):
        photos.load(tmp_path, ["cat", "dog", "horse"], SPEC, 80)


def test_resnet50_recognises_imagenette(shared):
    folders = sorted((shared / "data/imagenette/test").iterdir())
    x = np.stack([Image.open(min(folder.iterdir())).convert("RGB") for folder in folders])
    logits = resnet50.network().predict_on_batch((x - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375])
    labels = resnet50.labels()
    assert len(set(labels)) == 1000
    assert sum(labels[index] == folder.name for index, folder in zip(logits.argmax(1), folders, strict=True)) >= 9
