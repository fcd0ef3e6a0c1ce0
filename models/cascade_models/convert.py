"""Keras models and SavedModels to TFLite."""

import contextlib
import io
import tempfile
from pathlib import Path
from typing import Any

from cascade_core.errors import InputError
from cascade_core.interpreter import muted_stderr
from cascade_models.framework import keras, tf


def load_keras(path: Path) -> Any:
    try:
        return keras.models.load_model(path, compile=False)
    except Exception as error:  # Keras raises whatever its layers raise
        raise InputError(f"Keras cannot load it ({_brief(error)}); export it to .tflite where it was trained") from None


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
        raise InputError(f"TFLite cannot convert it ({_brief(error)}); use only layers that TFLite supports") from None


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[-200:]
