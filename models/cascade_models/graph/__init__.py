"""TFLite models as graphs that can be cut and extended, without TensorFlow."""
