import io

import numpy as np
import pytest
from PIL import Image

from cascade_core.errors import InputError
from cascade_core.manifest import InputSpec, TensorSpec
from cascade_core.samples import list_images, prepare, read_npz

SPEC = InputSpec(TensorSpec((32, 32, 3), "uint8"), "unit")
ARRAYS = InputSpec(TensorSpec((1, 4, 2), "int8"), "none", scale=0.5, zero_point=3)
SCENE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)).resize((96, 64))


def saved(image, kind="png", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def distance(first, second, spec=SPEC):
    return np.abs(prepare(first, spec).astype(int) - prepare(second, spec)).mean()


def test_every_kind_of_source_gives_the_same_sample(tmp_path):
    (path := tmp_path / "é a.PNG").write_bytes(saved(SCENE))
    for source in (path, str(path), saved(SCENE), np.asarray(SCENE), np.asarray(SCENE, float), np.asarray(SCENE)[None]):
        assert distance(source, SCENE) == 0


@pytest.mark.parametrize(("orientation", "turn"), [(2, 0), (3, 3), (4, 1), (5, 5), (6, 2), (7, 6), (8, 4)])
def test_a_photo_is_turned_upright(orientation, turn):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert distance(saved(SCENE.transpose(Image.Transpose(turn)), exif=exif), SCENE) == 0


def test_other_colour_modes_match_their_rgb_equivalents():
    grey, palette = SCENE.convert("L"), SCENE.convert("P")
    assert distance(saved(grey), grey.convert("RGB")) == 0
    assert distance(saved(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)), grey) == 0
    assert distance(saved(palette), palette.convert("RGB")) == 0
    assert distance(saved(SCENE.convert("CMYK"), "tiff"), SCENE) == 0
    assert distance(saved(SCENE.convert("RGBA")), SCENE) == 0


def test_hidden_pixels_do_not_count():
    hidden = SCENE.copy()
    hidden.putalpha(0)
    assert (prepare(saved(hidden), SPEC) == 255).all()


def test_cropping_keeps_the_middle_and_stretching_keeps_all():
    wide = np.zeros((32, 96, 3), np.uint8)
    wide[:, 30:66] = 255
    assert prepare(wide, SPEC).min() == 255
    assert prepare(wide, InputSpec(SPEC.tensor, "unit", "stretch")).mean() == pytest.approx(96, abs=2)


def test_a_large_jpeg_decoded_at_a_smaller_scale_looks_the_same():
    photo = saved(SCENE.resize((1500, 1000)), "jpeg", quality=95)
    assert distance(photo, Image.open(io.BytesIO(photo))) < 1.5


def test_third_party_photos_match_their_clean_equivalents(shared):
    folder, spec = shared / "images", InputSpec(TensorSpec((224, 224, 3), "uint8"), "unit")
    assert distance(folder / "exif_Landscape_6.jpg", folder / "exif_Landscape_1.jpg", spec) < 4  # their digits differ
    for name in ("cmyk.jpg", "grey.jpg", "photo.webp"):
        assert distance(folder / name, np.asarray(Image.open(folder / name).convert("RGB")), spec) < 1
    for name in ("palette_alpha.png", "rgba_transparent.png"):
        colours, alpha = np.split(np.asarray(Image.open(folder / name).convert("RGBA"), float), [3], axis=2)
        assert distance(folder / name, colours * alpha / 255 + 255 - alpha, spec) < 0.5
    assert distance(folder / "grey16.png", np.asarray(Image.open(folder / "grey16.png")) / 257, spec) < 1


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"not an image", "known image format"),
        (saved(SCENE, "jpeg")[:700], "cannot read"),
        ("missing.jpg", "missing.jpg"),
        (np.full((32, 32, 3), 0.5), "0..255"),
        (np.zeros((3, 32, 32), np.uint8), "not an image"),
        (None, "NoneType"),
    ],
    ids=range(6),
)
def test_a_bad_image_is_refused_with_the_cause(source, cause):
    with pytest.raises(InputError, match=cause):
        prepare(source, SPEC)


def test_real_values_are_quantised_for_an_integer_input():
    assert prepare(np.full((4, 2), 2.0), ARRAYS).tolist() == np.full((1, 4, 2), 7).tolist()


@pytest.mark.parametrize(
    ("source", "cause"), [(np.zeros((2, 4)), "shape"), (np.full((4, 2), np.nan), "NaN"), (b"", "arrays")]
)
def test_a_bad_array_is_refused_with_the_cause(source, cause):
    with pytest.raises(InputError, match=cause):
        prepare(source, ARRAYS)


def test_a_folder_is_listed_without_the_system_s_litter(tmp_path):
    wanted = ["a b/É.JPG", "c.jpeg"]
    for name in [*wanted, ".DS_Store", "Thumbs.db", "._c.jpeg", ".trash/d.jpg", "__MACOSX/e.jpg", "notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a b/loop").symlink_to(tmp_path)
    assert list_images(tmp_path) == [tmp_path / name for name in wanted]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"images": np.zeros((2, 2))}, "no array `x`"),
        ({"x": np.zeros((2, 2)), "y": np.zeros(3)}, "one label a sample"),
        ({"x": np.array([[{}]])}, "cannot read"),
    ],
)
def test_a_bad_npz_is_refused_with_the_cause(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        read_npz(tmp_path / "a.npz")
