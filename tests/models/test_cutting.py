import numpy as np
import pytest

from cascade_core.errors import InputError
from cascade_core.interpreter import Model
from cascade_core.runner import Runner
from cascade_core.samples import list_images, prepare
from cascade_models.alternatives import blind_exit
from cascade_models.assemble import Layout, assemble
from cascade_models.classifier import open_classifier, read_classifier
from cascade_models.coding.crossing import exact_crossing
from cascade_models.graph import flatbuffer, layers
from cascade_models.graph.nodes import Tensor
from cascade_models.network import NORMALIZATIONS, Network
from tests.support import networks

MODELS = {
    "mobilenet_v2_imagenette": "imagenet",
    "mobilenet_v2_1.0_224_uint8": "signed",
    "mobilenet_v1_0.25_224_float_metadata": None,
    "mlperf_resnet8_float": "raw",
    "mlperf_resnet8_int8": "raw",
    "mlperf_vww_int8": "unit",
}


def network_of(model, normalize):
    return Network.of(
        model, list(map(str, range(model.logits.size))), NORMALIZATIONS.get(normalize, model.normalization)
    )


@pytest.mark.parametrize("name", MODELS)
def test_chained_stages_give_the_uncut_output_at_every_cut(shared, name):
    path = shared / "models" / f"{name}.tflite"
    model = open_classifier(path)
    network = network_of(model, MODELS[name])
    sample = prepare(shared / "images/exif_Landscape_1.jpg", network.spec)
    fed = Model(flatbuffer.write([network.sample], [network.sites[0].tensor]))([sample])
    output = flatbuffer.read(path.read_bytes()).outputs[0]
    expected = output.real(Model(path.read_bytes())(fed)[0]).ravel()
    if expected.min() < 0:
        expected = np.exp(expected) / np.exp(expected).sum()
    assert len(network.sites) > 5
    for site in network.sites:
        bundle = assemble(Layout(network, network, ((blind_exit(network),), ()), (exact_crossing(site, "lossless"),)))
        device, worker = Runner(bundle, 0), Runner(bundle, 1)
        answer = worker.run(worker.decode(device.encode(device.run(sample, [1]).tensor, 0), 0), [])
        assert np.abs(answer.guess.probabilities - expected).max() <= (0 if output.quantization else 1e-5), site.number


@pytest.mark.parametrize("name", ["mobilenet_v2_1.0_224_uint8", "mobilenet_v1_0.25_224_float_metadata"])
def test_preprocessing_suits_third_party_models(shared, name):
    network = network_of(open_classifier(shared / "models" / f"{name}.tflite"), MODELS[name])
    run, photos = Model(network.whole()), list_images(shared / "data/imagenette/test/tench")[:10]
    assert sum(run([prepare(photo, network.spec)])[0].argmax() == 1 for photo in photos) >= 7


def test_labels_come_from_the_metadata(shared):
    model = open_classifier(shared / "models/mobilenet_v1_0.25_224_float_metadata.tflite")
    assert model.label_text.splitlines()[:2] == ["background", "tench"]


@pytest.mark.parametrize(("name", "cause"), [("ssd_detector", "detector"), ("edgetpu_compiled", "uncompiled model")])
def test_an_unsuitable_model_is_refused(shared, name, cause):
    with pytest.raises(InputError, match=cause):
        open_classifier(shared / "models" / f"{name}.tflite")


@pytest.mark.parametrize(
    ("content", "cause"), [(b"PK", "not a TFLite"), (networks.model_bytes()[:900], "cut short")], ids=range(2)
)
def test_a_damaged_model_is_refused(content, cause):
    with pytest.raises(InputError, match=cause):
        read_classifier(content)


def test_channels_first_input_is_laid_out_automatically():
    first, last = (network_of(read_classifier(networks.model_bytes(16, flag)), "signed") for flag in (True, False))
    image = networks.pictures(1)[0][0]
    assert Model(first.whole())([image])[0] == pytest.approx(Model(last.whole())([image])[0], abs=1e-4)


@pytest.mark.parametrize("squash", [False, True])
def test_a_binary_model_gets_two_classes(squash):
    source = Tensor((1, 2))
    score = layers.dense(source, np.array([[1.0], [1.0]]))
    score = layers.apply("LOGISTIC", [score], score.shape) if squash else score
    network = network_of(read_classifier(flatbuffer.write([source], [score])), "none")
    assert Model(network.whole())([np.ones((1, 2), np.float32)])[0] == pytest.approx([0.1192, 0.8808], abs=1e-4)


def test_keeping_classes_chooses_among_them_alone():
    network, image = networks.network(), networks.pictures(1)[0][0]
    scores = Model(network.whole())([image])[0][[2, 0]]
    kept = network.keep([2, 0])
    assert kept.labels == ("blue", "red")
    assert Model(kept.whole())([image])[0] == pytest.approx(scores / scores.sum(), abs=1e-5)


def test_weights_are_aligned():
    content = networks.model_bytes()
    weights = [t.data for op in flatbuffer.read(content).ops for t in op.operands if len(t.data or b"") > 200]
    assert weights and all(content.index(data) % 16 == 0 for data in weights)
