import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from cascade_cli.main import main
from cascade_core.bundle import Bundle
from tests.support import networks


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A model and 300 photos, which is too few for the default budget."""
    root = tmp_path_factory.mktemp("site")
    (root / "model.tflite").write_bytes(networks.model_bytes())
    (root / "labels.txt").write_text("red\ngreen\nblue, <b>azure</b>\n")
    for number, (picture, label) in enumerate(zip(*networks.pictures(300), strict=True)):
        (folder := root / "photos" / networks.LABELS[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / f"{number}.png")
    (root / "photos/red/broken.jpg").write_bytes(b"")
    (root / "empty").mkdir()
    (root / "short.txt").write_text("red\n")
    (root / "other.json").write_text('{"machine": "armv7l", "model": "0", "seconds": 1}')
    return root


def build_words(site, *more):
    return [
        "build",
        f"{site}/model.tflite",
        "--data",
        f"{site}/photos",
        "--labels",
        f"{site}/labels.txt",
        *map(str, more),
    ]


@pytest.fixture(scope="module")
def first_build(site):
    assert main(["profile", f"{site}/model.tflite", "-o", f"{site}/pi.json", "--seconds", "0.1"]) == 0
    words = build_words(
        site, "--normalize", "signed", "--device-profile", site / "pi.json", "--exits", 2, "-o", site / "a.cascade"
    )
    return subprocess.run([sys.executable, "-m", "cascade_cli", *words], capture_output=True, text=True, check=True)


def without_tensorflow(*words):
    script = (
        "import sys; sys.modules.update(tensorflow=None, scipy=None); from cascade_cli.main import main; exit(main())"
    )
    done = subprocess.run([sys.executable, "-c", script, *map(str, words), "--json"], capture_output=True, check=True)
    return json.loads(done.stdout)


def test_too_few_samples_give_an_exact_bundle_and_advice(site, first_build):
    assert Bundle.open(site / "a.cascade").default_point.max_disagreement == 0
    for text in ("is exact", "at least 598 samples", "cascade config set max_disagreement=0.0", "cascade worker"):
        assert text in first_build.stdout
    assert "broken.jpg" in first_build.stderr and "cropped" in first_build.stderr
    found = without_tensorflow("evaluate", site / "a.cascade", "--data", site / "photos")
    assert (found["samples"], found["unreadable"], found["disagreement"], found["local_share"]) == (300, 1, 0, 0)
    assert found["accuracy"] == found["base_accuracy"] > 0.9


def test_the_first_line_names_the_alternative_that_wins(first_build):
    first = first_build.stdout.splitlines()[0]
    assert first.startswith("Running everything on the device wins") and "--cut none`" in first


def test_the_page_is_self_contained_and_keeps_labels_as_text(site, first_build):
    page = (site / "a.html").read_text()
    assert "&lt;b&gt;azure" in page and "<b>" not in page and "The paper&#39;s method" in page
    assert page.count(' src="') == page.count(' src="data:') > 2 and "href" not in page


def test_a_threshold_replaces_the_calibrated_ones(site, first_build, capsys):
    words = ["evaluate", f"{site}/a.cascade", "--data", f"{site}/photos", "--threshold", "0", "--json"]
    assert main([*words, "--html", f"{site}/again.html"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["local_share"], found["bytes_per_frame"]) == (1, 0)
    assert "All on the device" in (site / "again.html").read_text()


def test_inspect_describes_bundles_and_models(site, first_build, capsys):
    found = without_tensorflow("inspect", site / "a.cascade")
    assert found["labels"][0] == "red" and found["device_share"] <= 0.6 and found["id"] in first_build.stdout
    assert without_tensorflow("inspect", site / "model.tflite")["sites"][2]["shape"] == [1, 12, 12, 16]
    assert main(["inspect", f"{site}/a.cascade"]) == main(["inspect", f"{site}/model.tflite"]) == 0
    assert capsys.readouterr().out.count("12×12×16") == 2


def test_a_missing_normalisation_is_answered_with_the_accuracy_under_each(site, capfd):
    assert main(build_words(site, "-o", site / "never.cascade")) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert "Teachable Machine" in line and line.count("% accuracy") == 4


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--labels", "short.txt"], "1 labels and the model has 3"),
        (["--normalize", "caffe2"], "invalid choice"),
        (["--data", "empty"], "holds no images"),
        (["--classes", "red,pink"], "'pink'"),
        (["--max-disagreement", "nan"], "not a number"),
        (["--link", "fast"], "1Mbit,100ms"),
        (["--device-profile", "other.json"], "another model"),
        (["--device-profile", "short.txt"], "not a device profile"),
        (["-o", "nowhere/a.cascade"], "missing or read-only"),
        (["-o", "model.tflite"], "would replace"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_file(site, capfd, caplog, monkeypatch, more, cause):
    monkeypatch.chdir(site)
    before = set(site.iterdir())
    assert main(build_words(site, "--normalize", "signed", "-o", "never.cascade", *more)) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert cause in line and not caplog.messages and set(site.iterdir()) == before


def test_an_accuracy_budget_needs_labels(site, tmp_path, capfd):
    np.savez(tmp_path / "x.npz", x=networks.pictures(50)[0])
    more = [
        "--data",
        tmp_path / "x.npz",
        "--max-accuracy-loss",
        0.01,
        "--normalize",
        "signed",
        "-o",
        tmp_path / "a.cascade",
    ]
    assert main(build_words(site, *more)) == 2 and "needs labels" in capfd.readouterr().err
