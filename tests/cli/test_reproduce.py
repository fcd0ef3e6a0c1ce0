"""Each recipe on a tiny subset. The demo's Fashion-MNIST images stand in for the data sets, which are not shipped."""

from importlib.resources import files
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image

from cascade_cli.main import main
from cascade_cli.reproduce import page, results
from cascade_cli.reproduce.imagenet import LinkExperiment
from cascade_cli.reproduce.published import LINKS
from cascade_core.interpreter import Model
from cascade_device import Device
from cascade_models.classifier import open_classifier
from cascade_models.network import NORMALIZATIONS, Network

ASSETS = files("cascade_cli.demo") / "assets"


@pytest.fixture(autouse=True)
def brief_training(monkeypatch):
    monkeypatch.setattr("cascade_models.exits.training._WORK", 1e8)
    monkeypatch.setattr("cascade_models.exits.views._MOST_VIEWS", 0)


def fashion(name, count):
    with np.load(ASSETS / f"fashion-{name}.npz") as arrays:
        return arrays["x"][:count], arrays["y"][:count]


def write_arrays(folder, experiment, train=750, test=150):
    for part, (x, y) in {"train": fashion("build", train), "test": fashion("stream", test)}.items():
        if experiment == "cifar10":
            x = np.pad(x, ((0, 0), (2, 2), (2, 2)))[..., None].repeat(3, axis=3)
        np.savez(folder / f"{experiment}-{part}.npz", x=x, y=y)
    return x, y


def reproduce(*words):
    return main(["reproduce", *map(str, words)])


@pytest.mark.parametrize("experiment", ["mnist", "cifar10"])
def test_a_small_recipe_learns_and_its_exits_behave_as_in_the_tables(experiment, tmp_path, capsys):
    x, y = write_arrays(tmp_path, experiment)
    output = tmp_path / "out"
    assert reproduce(experiment, "--data", tmp_path, "-o", output, "--epochs", 6) == 0
    found = results.load(output / f"paper-{experiment}.json")
    assert found.uncut.error < 0.45  # chance is 0.9
    for method in found.methods.values():
        exits, rows = method.sweep.exits, list(method.sweep.thresholds.values())
        assert len(exits) == 5
        assert all(row.error < 0.6 for row in exits)
        assert abs(rows[-1].error - exits[-1].error) <= 0.02
        assert np.allclose(np.sum(method.shares.by_class, axis=0), 1, atol=1e-4)
    assert found.methods["paper"].sweep.exits[-1].error == found.uncut.error
    assert len(found.from_scratch) == (3 if experiment == "cifar10" else 0)
    assert all(error < 0.8 for error in found.from_scratch)
    assert "| Threshold | Paper |" in (output / f"{experiment}.md").read_text()

    # The files that a user gets are the ones that were measured.
    network = Model((output / f"{experiment}.tflite").read_bytes())
    answers = [network([image.reshape(1, *image.shape[:2], -1) / np.float32(255)])[0].argmax() for image in x]
    assert np.mean(answers != y) == pytest.approx(found.uncut.error, abs=0.006)
    with Device(output / f"{experiment}.cascade") as device:
        assert np.mean([device.classify(image).index for image in x] != y) == pytest.approx(found.best.error)
    with Device(output / f"{experiment}-steps/ours.cascade") as device:
        depths = [np.mean([device.classify(image, threshold=t).exit for image in x]) for t in (0, 0.7, 0.95, 1)]
    assert depths[0] == 0 and depths[-1] == 4 and all(a < b for a, b in pairwise(depths))

    assert reproduce(experiment, "--data", tmp_path, "-o", output, "--epochs", 7) == 2
    assert "other data or options" in capsys.readouterr().err


def test_the_link_experiment_runs_through_a_broker_and_a_worker(tmp_path):
    labels = (ASSETS / "fashion.labels.txt").read_text().splitlines()
    for part, (x, y) in {"train": fashion("build", 500), "val": fashion("stream", 120)}.items():
        for number, (image, label) in enumerate(zip(x, y, strict=True)):
            (tmp_path / part / labels[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(tmp_path / part / labels[label] / f"{number}.png")
    network = Network.of(open_classifier(ASSETS / "fashion.tflite"), labels, NORMALIZATIONS["unit"])
    found = LinkExperiment(network, tmp_path, tmp_path / "out", 400).measure(seconds=0)

    first, _, last = found.sweeps["paper"].exits
    assert last.error == found.uncut.error < first.error < 0.6
    assert first.top5_error < first.error
    ways = found.offloaded
    assert (ways["float32"].local_share, ways["float32"].bytes_per_frame) == (0, 28 * 28 * 4)
    assert ways["float32"].error == found.uncut.error
    assert ways["early-0.9"].local_share > ways["early-0.999"].local_share
    assert ways["late-0.9"].local_share >= ways["early-0.9"].local_share
    assert ways["early-ours"].bytes_per_frame < ways["early-0.999"].bytes_per_frame
    assert abs(ways["early-ours"].error - found.uncut.error) < 0.05
    # The proxy cannot be faster than its link, however busy the machine.
    for link, latency in zip(LINKS, ways["float32"].ms, strict=True):
        assert latency.value >= link.round_trip_ms + 28 * 28 * 32 / (1000 * link.mbits)
    assert "### Table 13" in page.render([found])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["mnist", "--data", "missing"], "is not a folder"),
        (["mnist", "--data", "."], "only 50 images"),
        (["cifar10", "--data", "."], "cannot read"),
        (["mnist", "--epochs", 0], "1 or more"),
        (["mnist", "--photos", 200], "are for imagenet"),
        (["imagenet"], "needs photos"),
        (["imagenet", "--data", "."], "lacks `train`"),
        (["imagenet", "--data", ".", "--photos", 5], "give 100 to"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(words, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_arrays(tmp_path, "mnist", train=50)
    assert reproduce(*words, "-o", "out") == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
