"""Moved to `es_engine.tensorflow_loader`."""

from es_engine.tensorflow_loader import keras, tensorflow

__all__ = ["keras", "tensorflow"]
