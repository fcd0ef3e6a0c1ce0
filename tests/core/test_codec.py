import io
import zlib

import numpy as np
import pytest
from PIL import Image

from cascade_core.codec import Codec
from cascade_core.errors import PayloadError
from cascade_core.manifest import Cut, Level, TensorSpec
from tests.support.bundles import WIDTH, toy_bundle

LEVELS = (Level("lossless"), Level("raw"), Level("jpeg", quality=90), Level("webp", quality=90, scale=0.5))
PIXELS = np.stack([*np.mgrid[:32, :48] * 4, np.full((32, 48), 90)], axis=2).astype(np.uint8)


@pytest.fixture
def images():
    return Codec(Cut(1, "sample", TensorSpec(PIXELS.shape, "uint8"), LEVELS), {})


@pytest.fixture
def activations():
    bundle = toy_bundle()
    return Codec(bundle.manifest.cuts[0], bundle.parts)


@pytest.mark.parametrize(("level", "error"), [(0, 0), (1, 0), (2, 3), (3, 5)])
def test_an_image_survives(images, level, error):
    decoded = images.decode(images.encode(PIXELS, level), level)
    assert np.abs(decoded.astype(int) - PIXELS).mean() <= error


def test_the_raw_level_is_not_compressed(images):
    assert len(images.encode(PIXELS * 0, 0)) < 100 < PIXELS.nbytes < len(images.encode(PIXELS * 0, 1))


@pytest.mark.parametrize(("level", "step"), [(1, 1.0), (2, 0.002)])
def test_a_coded_activation_is_within_a_step(activations, level, step):
    tensor = np.random.default_rng(0).normal(size=(1, WIDTH)).astype(np.float32)
    assert np.abs(activations.decode(activations.encode(tensor, level), level) - tensor).max() <= 0.61 * step


def test_an_extreme_activation_saturates(activations):
    decoded = activations.decode(activations.encode(np.full((1, WIDTH), 1e30, np.float32), 1), 1)
    assert np.isfinite(decoded).all() and decoded.min() > 1000


@pytest.mark.parametrize(
    "payload",
    [b"", b"junk", zlib.compress(bytes(20_000_000)), zlib.compress(np.full(WIDTH, np.nan, np.float32).tobytes())],
    ids=["empty", "junk", "bomb", "nan"],
)
def test_a_bad_lossless_payload_is_refused(activations, payload):
    with pytest.raises(PayloadError):
        activations.decode(payload, 0)


def test_an_unknown_level_is_refused(activations):
    with pytest.raises(PayloadError, match="no codec level 9"):
        activations.decode(b"", 9)


@pytest.mark.parametrize(("size", "kind"), [((2000, 2000), "jpeg"), ((48, 32), "png")])
def test_an_image_of_another_size_or_format_is_refused(images, size, kind):
    Image.new("RGB", size).save(buffer := io.BytesIO(), kind)
    with pytest.raises(PayloadError):
        images.decode(buffer.getvalue(), 2)
