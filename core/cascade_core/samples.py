"""Turns what users have (files, images, arrays) into a bundle's sample, the same way in `build` and on a device."""

import io
import os
import re
import zipfile
import zlib
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from cascade_core.errors import InputError
from cascade_core.interpreter import Array
from cascade_core.manifest import InputSpec

Source = str | os.PathLike[str] | bytes | Image.Image | Array

# Photos that Pillow cannot read (.heic) are listed too, so that they are reported and not silently passed over.
_IMAGE_NAME = re.compile(r"[^.].*\.(avif|bmp|gif|hei[cf]|jfif|jpe?g|p[gp]m|png|tiff?|webp)", re.IGNORECASE | re.DOTALL)
MAX_NPZ_BYTES = 16 << 30


def prepare(source: Source, spec: InputSpec) -> Array:
    """Return the sample for a path, encoded bytes, PIL image or array. Raises `InputError` if there is none."""
    if not spec.is_image:
        return _as_tensor(source, spec)
    if isinstance(source, np.ndarray):
        if source.dtype == np.uint8 and source.shape == spec.tensor.shape:
            return source
        return _as_pixels(_array_to_image(source), spec)
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview | Image.Image):
        raise InputError(f"cannot classify a {type(source).__name__}; give a path, bytes, a PIL image or an array")
    name = source if isinstance(source, str | os.PathLike) else "the image"
    try:
        if isinstance(source, Image.Image):
            return _as_pixels(source, spec)
        with Image.open(source if isinstance(source, str | os.PathLike) else io.BytesIO(source)) as image:
            # A JPEG decodes much faster at 1/2, 1/4 or 1/8. Some size to spare leaves no visible aliasing.
            side = 3 * max(spec.tensor.shape[:2]) // 2
            image.draft(None, (side, side))
            return _as_pixels(image, spec)
    except UnidentifiedImageError:
        raise InputError(f"{name} is not in a known image format; save it as JPEG or PNG") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {name} ({cause}); check the file or leave it out") from None


def _as_pixels(image: Image.Image, spec: InputSpec) -> Array:
    height, width, channels = spec.tensor.shape
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    # On white, as a viewer shows it, since hidden pixels may hold anything. A palette can have alpha of its own.
    if "transparency" in image.info or image.mode.endswith(("A", "P")):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != (mode := "L" if channels == 1 else "RGB"):
        image = image.convert(mode)
    if image.size != (width, height):
        left = top = 0.0
        if spec.resize == "crop":
            scale = min(image.width / width, image.height / height)
            left, top = max(0, image.width - width * scale) / 2, max(0, image.height - height * scale) / 2
        box = (left, top, image.width - left, image.height - top)
        image = image.resize((width, height), Image.Resampling.BILINEAR, box, reducing_gap=3)
    return np.asarray(image).reshape(spec.tensor.shape)


def _array_to_image(array: Array) -> Image.Image:
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise InputError(f"an array of shape {array.shape} is not an image; give (height, width) or (height, width, 3)")
    if array.dtype != np.uint8:
        # Values within 0..1 were most likely normalised already, and would be read as a black picture.
        if array.dtype.kind not in "iuf" or not 0 <= array.min() <= array.max() <= 255 or _looks_normalised(array):
            raise InputError(
                f"a {array.dtype} array does not hold pixels in 0..255; give uint8 pixels, "
                "or build with `--normalize none` if arrays already are the model's input"
            )
        array = np.rint(array).astype(np.uint8)
    return Image.fromarray(array)


def _looks_normalised(array: Array) -> bool:
    return bool(array.dtype.kind == "f" and 0 < array.max() <= 1)


def _as_tensor(source: Source, spec: InputSpec) -> Array:
    shape, dtype = spec.tensor.shape, np.dtype(spec.tensor.dtype)
    if not isinstance(source, np.ndarray) or source.dtype.kind not in "biuf":
        raise InputError(f"this model takes numeric arrays of shape {shape} (`--normalize none`); give a NumPy array")
    if source.squeeze().shape != tuple(size for size in shape if size != 1):
        raise InputError(f"the sample has shape {source.shape} and the model takes {shape}; reshape it")
    if source.dtype.kind == "f" and not np.isfinite(source).all():
        raise InputError("the sample holds NaN or infinity; replace those values")
    if dtype.kind != "f" and source.dtype != dtype:  # real values, for a quantised input
        limits = np.iinfo(dtype)
        source = np.clip(np.rint(source / spec.scale) + spec.zero_point, limits.min, limits.max)
    return source.astype(dtype, copy=False).reshape(shape)


def is_image_name(name: str) -> bool:
    """Tell whether a file's name is a photo's, and not a hidden file's such as macOS's `._photo.jpg`."""
    return _IMAGE_NAME.fullmatch(name) is not None


def list_images(folder: Path) -> list[Path]:
    """Return the images in a folder and below it, sorted, less hidden files and folders."""
    found, seen = [], set()
    for parent, children, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # a link that loops
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(child for child in children if not child.startswith((".", "__MACOSX", "@eaDir")))
        found += [Path(parent, name) for name in names if is_image_name(name)]
    return sorted(found)


def read_npz(path: Path) -> tuple[Array, Array | None]:
    """Return `x`, which has one sample a row, and `y` if the file has it."""
    remedy = "write it with `numpy.savez(path, x=samples, y=labels)`, where y is optional"
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_NPZ_BYTES:
                raise InputError(f"{path} unpacks to more than {MAX_NPZ_BYTES >> 30} GB; use fewer samples")
        with np.load(path) as arrays:
            if "x" not in arrays:
                raise InputError(f"{path} has no array `x`, only {arrays.files}; {remedy}")
            x, y = arrays["x"], arrays.get("y")
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {path} ({getattr(error, 'strerror', None) or error}); {remedy}") from None
    if x.ndim < 2 or not len(x):
        raise InputError(f"`x` in {path} has shape {x.shape}, and must have one sample a row; {remedy}")
    if y is not None and y.shape[:1] != x.shape[:1]:
        raise InputError(f"{path} has {len(x)} samples and labels of shape {y.shape}; give one label a sample")
    return x, y
