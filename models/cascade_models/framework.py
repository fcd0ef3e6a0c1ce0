"""Imports TensorFlow and Keras without their start-up chatter, which would bury progress and errors."""

import os

from cascade_core.interpreter import muted_stderr

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["KERAS_BACKEND"] = "tensorflow"

with muted_stderr():
    import keras
    import tensorflow as tf
    from tensorflow.lite.python.optimize.calibrator import Calibrator

__all__ = ["Calibrator", "keras", "tf"]
