import contextlib
import io
import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cascade_core.bundle import Bundle
from cascade_core.errors import BundleError
from cascade_core.runner import Runner
from tests.support.bundles import toy_bundle

BUNDLE = toy_bundle()
RELEASED = Path(__file__).parent / "released"


def rezipped(changes, method=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(BUNDLE.to_bytes())) as old, zipfile.ZipFile(buffer, "w", method) as new:
        for name, data in ({name: old.read(name) for name in old.namelist()} | changes).items():
            if data is not None:
                new.writestr(name, data)
    return buffer.getvalue()


def manifest_with(**changes):
    document = json.loads(zipfile.ZipFile(io.BytesIO(BUNDLE.to_bytes())).read("manifest.json"))
    return {"manifest.json": json.dumps(document | changes)}


@pytest.mark.parametrize("cuts", [0, 1, 2])
def test_a_saved_bundle_opens_the_same(tmp_path, cuts):
    bundle = toy_bundle(cuts)
    bundle.save(tmp_path / "a.cascade")
    opened = Bundle.open(tmp_path / "a.cascade")
    assert (opened.id, opened.manifest, opened.parts) == (bundle.id, bundle.manifest, bundle.parts)


def test_a_bundle_of_format_1_still_opens_and_speaks_the_same_bytes():
    bundle, expected = Bundle.open(RELEASED / "format1.cascade"), json.loads((RELEASED / "format1.json").read_text())
    worker = Runner(bundle, 1)
    outcome = Runner(bundle, 0).run(np.array(expected["sample"], np.uint8).reshape(8, 8, 3), [1])
    answer = worker.run(worker.decode(bytes.fromhex(expected["payload"]), 2), [])
    assert (bundle.id, bundle.model_hash(1).hex()) == (expected["id"], expected["model_hash"])
    assert outcome.guess.probabilities == pytest.approx(expected["local"], abs=1e-5)
    assert answer.guess.probabilities == pytest.approx(expected["remote"], abs=1e-5)


def test_a_device_copy_keeps_the_id_and_cannot_serve():
    copy = Bundle.from_bytes(BUNDLE.device_copy().to_bytes())
    assert copy.id == BUNDLE.id and set(copy.parts) < set(BUNDLE.parts)
    with pytest.raises(BundleError, match="device's stages only"):
        Runner(copy, 1)


def test_recalibrating_changes_the_id_and_not_the_model_hash():
    other = Bundle.create(replace(BUNDLE.manifest, default_point=1), BUNDLE.parts)
    assert other.id != BUNDLE.id
    assert other.model_hash(1) == BUNDLE.model_hash(1) != toy_bundle(seed=1).model_hash(1)


@pytest.mark.parametrize(("budget", "certified"), [(0, 0), (0.004, 0), (0.01, 0.01), (0.049, 0.01), (1, 0.05)])
def test_a_budget_picks_the_loosest_point_within_it(budget, certified):
    assert BUNDLE.point_for(budget).max_disagreement == certified


def test_zipping_a_bundle_again_does_no_harm():
    assert Bundle.from_bytes(rezipped({}, zipfile.ZIP_DEFLATED)).id == BUNDLE.id


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "damaged"),
        (BUNDLE.to_bytes()[:-40], "damaged"),
        (BUNDLE.parts["stage0.tflite"], "a model, not a bundle"),
        (rezipped({"stage0.tflite": b"other"}), "hash of 'stage0.tflite'"),
        (rezipped({"order.bin": None}), "missing"),
        (rezipped({"manifest.json": b"[" * 100_000}), "damaged"),
        (rezipped(manifest_with(format=2)), "upgrade"),
        (rezipped(manifest_with(default_point=9)), "default operating point"),
        (rezipped({"bomb": bytes(30_000_000)}, zipfile.ZIP_DEFLATED), "unpacks to more"),
    ],
    ids=range(9),
)
def test_a_damaged_bundle_is_refused_in_one_line(data, cause):
    with pytest.raises(BundleError, match=cause) as caught:
        Bundle.from_bytes(data)
    assert "\n" not in str(caught.value)


@given(st.data())
def test_a_flipped_byte_never_yields_another_bundle(data):
    content = bytearray(BUNDLE.to_bytes())
    position = data.draw(st.integers(-600, 2500))  # the directory and the manifest
    content[position] ^= data.draw(st.integers(1, 255))
    with contextlib.suppress(BundleError):
        opened = Bundle.from_bytes(bytes(content))
        assert opened.id == BUNDLE.id and opened.parts.items() <= BUNDLE.parts.items()


def test_a_failed_save_keeps_the_earlier_bundle(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    BUNDLE.save(path := tmp_path / "a.cascade")
    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        toy_bundle(seed=1).save(path)
    assert list(tmp_path.iterdir()) == [path] and Bundle.open(path).id == BUNDLE.id
