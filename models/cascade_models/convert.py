"""Keras models and SavedModels to TFLite."""

import contextlib
import io
import json
import re
import tempfile
import warnings
import zipfile
from pathlib import Path
from typing import Any, NoReturn

import h5py

from cascade_core.errors import InputError
from cascade_core.interpreter import muted_stderr
from cascade_models.framework import keras, tf


class _Lambda:
    """Keras 2 would run the code that such a layer stores in the file. Keras 3 refuses it by itself."""

    @classmethod
    def from_config(cls, *_: object, **__: object) -> NoReturn:
        raise ValueError("it has a Lambda layer, which would run code from the file")


def load_keras(path: Path) -> Any:
    """Keras 3 misreads much of what Keras 2 saved (TensorFlow to 2.15, Teachable Machine), so each reads its own."""
    try:
        with warnings.catch_warnings(action="ignore"):
            if _keras_version(path).startswith("3"):
                return keras.models.load_model(path, compile=False)
            import tf_keras

            return tf_keras.models.load_model(path, {"Lambda": _Lambda}, compile=False)
    except Exception as error:  # Keras raises whatever its layers raise
        raise InputError(f"Keras cannot load it ({_brief(error)}); export it to .tflite where it was trained") from None


def _keras_version(path: Path) -> str:
    if zipfile.is_zipfile(path):
        return str(json.loads(zipfile.Path(path, "metadata.json").read_bytes())["keras_version"])
    with h5py.File(path) as file:
        if "model_config" not in file.attrs:
            raise ValueError("it holds weights alone, without the model")
        return str(file.attrs["keras_version"])


def convert(path: Path) -> bytes:
    """Return the `.tflite` of a `.keras` or `.h5` file or a SavedModel folder."""
    return _convert_saved(path) if path.is_dir() else convert_keras(load_keras(path))


def convert_keras(model: Any) -> bytes:
    """Return the `.tflite` of a model in memory, as it runs at inference, for one sample at a time."""
    if any(None in tensor.shape[1:] for tensor in model.inputs):
        raise InputError("its input has no fixed size; give its Input layer a full shape")
    signature = [tf.TensorSpec((1, *tensor.shape[1:]), tensor.dtype) for tensor in model.inputs]
    with tempfile.TemporaryDirectory() as folder:
        archive = keras.export.ExportArchive()
        archive.track(model)
        archive.add_endpoint("serve", lambda *x: model(x[0] if len(x) == 1 else list(x), training=False), signature)
        archive.write_out(folder, verbose=False)
        return _convert_saved(Path(folder))


def _convert_saved(folder: Path) -> bytes:
    try:
        with contextlib.redirect_stdout(io.StringIO()), muted_stderr():
            return bytes(tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert())
    except Exception as error:  # the converter's errors share no base class
        raise InputError(_why_not_converted(error)) from None


def _why_not_converted(error: Exception) -> str:
    lacking = sorted(set(re.findall(r"'tf\.(\w+)' op (?:is neither|requires)", str(error))))
    if any("Random" in name or "ImageProjective" in name for name in lacking):
        return "it was exported with its augmentation layers switched on; give the .keras file instead"
    if any("TensorList" in name for name in lacking):
        return "it has control flow; export one graph with loops unrolled (unroll=True)"
    return f"TFLite cannot convert it ({', '.join(lacking) or _brief(error)}); use only layers that TFLite supports"


def _brief(error: Exception) -> str:
    return " ".join(re.sub(r"\x1b\[\d*m", "", str(error)).split())[-200:]  # Keras writes terminal colours
