"""The value of the `policy` setting for a Keras model or a factory that was passed as a Python object."""

import hashlib
import sys
from typing import Any

from es_engine.policies.keras.internals import all_layers
from es_engine.policies.network_names import KERAS
from es_engine.references import reference_to

_HASH_DIGITS = 6
_ADDED_BY_BUILDING = ("InputLayer", "Functional")  # left out, so that a model keeps its name when it is built


def is_model(thing: object) -> bool:
    """Whether this is a `keras.Model`. It does not import Keras: there can be no model before Keras is imported."""
    return "keras" in sys.modules and isinstance(thing, sys.modules["keras"].Model)


def policy_name(model_or_factory: Any) -> str:
    """Such as `keras:module:factory` for a factory, or `keras:<Sequential 3fa2c1>` for a model."""
    if not is_model(model_or_factory):
        return KERAS + reference_to(model_or_factory)
    return f"{KERAS}<{type(model_or_factory).__name__} {_layers_hash(model_or_factory)}>"


def _layers_hash(model: Any) -> str:
    """A hash of the model's layers, but not of its weights, so that the same script resumes the same run.

    Runs store the name, so what goes into the hash must not change.
    """
    outline = []
    for layer in all_layers(model):
        class_name = type(layer).__name__
        if class_name not in _ADDED_BY_BUILDING:
            outline.append((class_name, getattr(layer, "units", 0), layer.trainable))
    return hashlib.sha256(repr(outline).encode()).hexdigest()[:_HASH_DIGITS]
