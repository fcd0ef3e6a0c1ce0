import unicodedata

import numpy as np
import pytest
from PIL import Image

from cascade_core.errors import InputError
from cascade_core.files import read_text
from cascade_core.manifest import InputSpec, TensorSpec
from cascade_models.dataset import Samples, load_samples
from cascade_models.labels import LabelIndex, parse_labels
from cascade_models.split import distinct, split
from tests.support.networks import SIDE, pictures

SPEC = InputSpec(TensorSpec((SIDE, SIDE, 3), "uint8"), "unit")
LABELS = ("tabby cat", "café", "dog")


@pytest.mark.parametrize(
    "text",
    [
        "tabby cat\ncafé\ndog",
        "\ufefftabby cat\r\ncafé\r\ndog\r\n\r\n",
        "\n tabby\u00a0cat \n\ncafe\u0301\rdog\n",
        "0 tabby cat\n1 café\n2 dog\n",
        "2: dog\n0: tabby cat\n1: café\n",
        "1,tabby cat\n2,café\n3,dog\n",
        '"tabby cat"\n"café"\n"dog"\n',
        "background\ntabby cat\ncafé\ndog\n",
    ],
)
def test_label_files_line_up_however_they_are_saved(tmp_path, text):
    (path := tmp_path / "labels.txt").write_bytes(text.encode())
    assert parse_labels(read_text(path), 3, "labels.txt") == LABELS


def test_names_that_start_with_numbers_keep_them():
    assert parse_labels("20 mph\n30 mph\n", 2, "f") == ("20 mph", "30 mph")


@pytest.mark.parametrize(("text", "cause"), [("a\nb", "2 labels"), ("", "0 labels"), ("0 a\n1 b\n3 c", "skip")])
def test_a_wrong_label_file_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_labels(text, 3, "labels.txt")


def test_an_ambiguous_name_is_refused():
    with pytest.raises(InputError, match=r"\[0, 2\]"):
        LabelIndex(["crane", "heron", "crane"]).find("crane")


def write_folders(root, names):
    for name, picture in zip(names, pictures(len(names))[0], strict=True):
        (root / name).mkdir(parents=True)
        Image.fromarray(picture).save(root / name / "a.PNG")
    return root


def test_folders_are_matched_to_labels_by_name(tmp_path):
    folders = [unicodedata.normalize("NFD", "Café"), "day 1/DOG", "tabby_cat/kittens"]
    assert load_samples(write_folders(tmp_path, folders), SPEC, LABELS).labels.tolist() == [1, 2, 0]


def test_folders_that_name_no_class_are_unlabelled(tmp_path):
    assert load_samples(write_folders(tmp_path, ["monday", "tuesday"]), SPEC, LABELS).labels is None


def test_a_misspelt_class_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="'dgo'"):
        load_samples(write_folders(tmp_path, ["café", "dgo"]), SPEC, LABELS)


def test_folders_of_dropped_classes_are_passed_over(tmp_path):
    assert load_samples(write_folders(tmp_path, ["dog", "owl"]), SPEC, LABELS, dropped={"owl"}).labels.tolist() == [2]


def test_an_unreadable_image_is_named_and_counted(tmp_path):
    (write_folders(tmp_path, ["café", "dog"]) / "café/0.jpg").write_bytes(b"broken")
    samples = load_samples(tmp_path, SPEC, LABELS)
    assert samples.labels.tolist() == [1, 2] and "1 unreadable" in str(samples) and "0.jpg" in str(samples)


def test_images_beyond_the_cache_are_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr("cascade_models.dataset.CACHE_BYTES", SIDE * SIDE * 3)
    samples = load_samples(write_folders(tmp_path, ["a", "b"]), SPEC, LABELS)
    assert samples.sources[1] == tmp_path / "b/a.PNG" and np.array_equal(list(samples), pictures(2)[0])


@pytest.mark.parametrize("y", [[2, 0], [[2], [0]], [2.0, 0.0], ["dog", "Tabby cat"], [[0, 0, 1], [1, 0, 0]]])
def test_npz_labels_may_be_numbers_names_or_one_hot(tmp_path, y):
    np.savez(tmp_path / "a.npz", x=pictures(2)[0], y=y)
    assert load_samples(tmp_path / "a.npz", SPEC, LABELS).labels.tolist() == [2, 0]


@pytest.mark.parametrize("y", [[3, 0], [-1, 0], [0.5, 1], ["dog", "owl"]])
def test_npz_labels_outside_the_model_are_refused(tmp_path, y):
    np.savez(tmp_path / "a.npz", x=pictures(2)[0], y=y)
    with pytest.raises(InputError, match=r"from 0 to 2|'owl'"):
        load_samples(tmp_path / "a.npz", SPEC, LABELS)


def test_independent_samples_are_all_dealt_once():
    parts = split(Samples.of(SPEC, pictures(1000)[0], np.arange(1000)), 0.05)
    assert sorted(np.concatenate([part.labels for part in (parts.fit, parts.tune, parts.certify)])) == list(range(1000))
    assert len(parts.certify) == 400


@pytest.mark.parametrize("shuffled", [False, True])
def test_frames_of_one_scene_count_once(shuffled):
    rng, scenes = np.random.default_rng(0), np.arange(200).repeat(10)
    scenes = rng.permutation(scenes) if shuffled else scenes
    frames = (pictures(200)[0][scenes] + rng.normal(0, 4, (2000, SIDE, SIDE, 3))).clip(0, 255).astype(np.uint8)
    assert sorted(scenes[distinct(Samples.of(SPEC, frames))]) == list(range(200))


def test_copies_of_one_photo_are_refused():
    with pytest.raises(InputError, match="only 1 of the samples"):
        split(Samples.of(SPEC, pictures(1)[0].repeat(500, axis=0)), 0.01)
