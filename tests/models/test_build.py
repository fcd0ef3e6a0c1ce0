from dataclasses import replace

import numpy as np
import pytest

from cascade_core.bundle import Bundle
from cascade_core.errors import InputError
from cascade_core.interpreter import Model
from cascade_models.alternatives import network_of
from cascade_models.build import build
from cascade_models.classifier import read_classifier
from cascade_models.coding.crossing import fit_crossings
from cascade_models.evaluate import evaluate
from cascade_models.exits.shrink import shrink
from cascade_models.graph import flatbuffer
from cascade_models.graph.nodes import macs_between
from cascade_models.network import NORMALIZATIONS, Network
from cascade_models.options import Link, Options
from cascade_models.quantize import in_int8
from cascade_models.split import Parts
from cascade_models.trial import Trial
from tests.support import networks

NETWORK = networks.network()
PARTS = Parts(*(networks.samples(NETWORK, count, seed) for seed, count in enumerate((100, 200, 600))))
FRESH = networks.samples(NETWORK, 600, seed=7)
OPTIONS = Options(max_disagreement=0.03, view_bytes=10_000_000)


@pytest.fixture(autouse=True)
def brief_training(monkeypatch):
    monkeypatch.setattr("cascade_models.exits.training._WORK", 3e9)


def built(little=None, network=NETWORK, **changes):
    """Build, and check on fresh samples what every bundle promises."""
    bundle = Bundle.from_bytes(build(network, PARTS, replace(OPTIONS, **changes), little).bundle.to_bytes())
    trial, whole = Trial(bundle, FRESH), Model(network.whole())
    assert trial.truth.tolist() == [whole([sample])[0].argmax() for sample in FRESH]
    found = evaluate(trial, bundle.default_point)
    assert bundle.default_point.max_disagreement and found.disagreement <= 0.04 and found.local_share > 0.3
    joined = Model(network_of(bundle).whole())
    assert joined([FRESH[0]])[0] == pytest.approx(whole([FRESH[0]])[0], abs=1e-5)
    return bundle, trial, found


def kinds_in(content):
    return {(op.kind, op.operands[0].dtype) for op in flatbuffer.read(content).ops}


def test_the_search_beats_the_paper_s_method_within_the_device_share():
    bundle, trial, ours = built()
    paper, _, theirs = built(method="paper")
    assert bundle.manifest.device_share <= 0.6 and bundle.manifest.cuts[0].sends == "activation"
    assert ours.bytes_per_frame < theirs.bytes_per_frame / 20
    assert [level.kind for level in paper.manifest.cuts[0].levels] == ["raw"]
    assert evaluate(trial, bundle.manifest.points[0]).disagreement == 0


def test_the_device_s_part_stays_within_its_size():
    bundle, _, _ = built(device_bytes=60_000, payload="lossless")
    assert sum(map(len, bundle.device_copy().parts.values())) <= 60_000
    assert [level.kind for level in bundle.manifest.cuts[0].levels] == ["lossless"]


def test_an_image_payload_sends_jpegs():
    bundle, _, _ = built(payload="image", cuts=(0,), exits=(0,))
    assert bundle.manifest.cuts[0].sends == "sample" and bundle.manifest.cuts[0].levels[1].kind == "jpeg"


def test_a_little_model_runs_on_the_device():
    bundle, _, _ = built(little=networks.network(6, beside=NETWORK))
    assert bundle.manifest.cuts[0].sends == "sample" and bundle.manifest.device_share < 0.3


def test_two_cuts_make_a_cloudlet_with_an_exit():
    bundle, trial, _ = built(cuts=(2, 3), exits=(1, 2))
    assert [bundle.exits_before(tier) for tier in (1, 2, 3)] == [2, 3, 4]
    assert evaluate(trial, bundle.manifest.points[0]).disagreement == 0


def test_a_latency_search_drops_exits_that_do_not_pay():
    bundle, _, _ = built(link=Link(1e6, 0.1))
    assert bundle.early_exits <= 3 and bundle.manifest.device_share <= 0.6


def test_without_a_cut_every_answer_is_local():
    bundle, _, found = built(cuts=(), exits=(0, 2))
    assert bundle.tiers == 1 and found.local_share == 1 and found.exit_shares[-1] < 0.5


def test_int8_stages_are_certified_against_the_float_model():
    bundle, _, _ = built(int8=True, cuts=(2,), exits=(2,))
    assert (
        bundle.manifest.points[0].max_disagreement > 0 and bundle.manifest.reference not in bundle.device_copy().parts
    )
    assert {dtype for kind, dtype in kinds_in(bundle.parts["stage0.tflite"]) if "CONV" in kind} == {"int8"}


def test_an_integer_model_gets_integer_exits_and_stages():
    twin = in_int8(NETWORK, PARTS.fit)
    model = read_classifier(flatbuffer.write([twin.sites[0].tensor], [twin.logits]))
    network = Network.of(model, networks.LABELS, NORMALIZATIONS["signed"])
    bundle, _, _ = built(network=network, exits=(3,))
    weighted = {dtype for kind, dtype in kinds_in(bundle.parts["stage0.tflite"]) if "CONV" in kind or "FULLY" in kind}
    assert weighted == {"int8"} and bundle.manifest.cuts[0].tensor.dtype == "int8"


def test_a_reduced_copy_mostly_agrees_without_training():
    site = NETWORK.site(2)
    _, logits = shrink(NETWORK, site, 0.3 * NETWORK.macs)
    run = Model(flatbuffer.write([NETWORK.sample], [logits, NETWORK.logits]))
    assert macs_between([site.tensor], [logits]) <= 0.3 * NETWORK.macs
    assert np.mean([len({scores.argmax() for scores in run([sample])}) == 1 for sample in FRESH]) > 0.6


@pytest.mark.parametrize("has_gradients", [True, False])
def test_the_codec_s_transform_can_be_undone(monkeypatch, has_gradients):
    monkeypatch.setattr("cascade_models.gradients.differentiable", lambda *_: has_gradients)
    (crossing,) = fit_crossings(NETWORK, [NETWORK.site(2)], PARTS.tune, 0.01)
    analysis, synthesis = (
        Model(crossing.parts[name]) for name in (crossing.transform.analysis, crossing.transform.synthesis)
    )
    tensor = Model(flatbuffer.write([NETWORK.sample], [crossing.site.tensor]))([FRESH[0]])
    assert np.abs(synthesis(analysis(tensor))[0] - tensor[0]).max() < 1e-3
    sizes = [level.bytes for level in crossing.levels[1:]]
    assert len(sizes) > 4 and sizes == sorted(sizes)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"device_share": 0.01}, "raise it to"),
        ({"device_bytes": 1000}, "--device-size"),
        ({"cuts": (99,)}, "no site 99"),
        ({"cuts": (3, 2)}, "rising order"),
        ({"cuts": (2,), "exits": (3,)}, "fall back on"),
        ({"cuts": (4,)}, "--device-share"),
        ({"payload": "lossless", "message_bytes": 500, "exits": (2,)}, "--max-message"),
    ],
)
def test_limits_that_cannot_be_met_are_named(changes, cause):
    with pytest.raises(InputError, match=cause):
        build(NETWORK, PARTS, replace(OPTIONS, **changes))
