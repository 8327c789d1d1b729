"""Telling a functional Keras model from one that has code of its own."""

from typing import Any

from es_engine.tensorflow_loader import keras


def is_functional(model: Any) -> bool:
    """Whether the model is a graph of layers, as `keras.Model(inputs, outputs)` makes, with no `call` of its own."""
    # Keras does not export the class of such models. It is the model class that directly extends `keras.Function`.
    defines_call = next(cls for cls in type(model).__mro__ if "call" in vars(cls))
    return keras().Function in defines_call.__bases__
