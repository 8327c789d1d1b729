"""The value of the `policy` setting for a model or a factory that was passed as a Python object."""

import hashlib
import sys
from typing import Any

from es_engine.forms import is_module
from es_engine.policies.keras.internals import all_layers
from es_engine.policies.network_names import KERAS, TORCH
from es_engine.references import reference_to

_HASH_DIGITS = 6
_ADDED_BY_BUILDING = ("InputLayer", "Functional")  # left out, so that a model keeps its name when it is built


def is_keras_model(thing: object) -> bool:
    """It does not import Keras: there can be no model before Keras is imported."""
    return "keras" in sys.modules and isinstance(thing, sys.modules["keras"].Model)


def policy_name(given: Any) -> str:
    """Such as `keras:module:factory` for a factory, or `torch:<Sequential 3fa2c1>` for a module.

    The hash covers a model's layers, but not its weights, so that the same script resumes the same run.
    Runs store the name, so what goes into the hash must not change.
    """
    if is_keras_model(given):
        return f"{KERAS}<{type(given).__name__} {_short_hash(_keras_outline(given))}>"
    if is_module(given):
        return f"{TORCH}<{type(given).__name__} {_short_hash(_module_outline(given))}>"
    is_module_class = isinstance(given, type) and "torch" in sys.modules and issubclass(given, _module_class())
    return (TORCH if is_module_class else KERAS) + reference_to(given)


def definition_of(given: Any) -> Any:
    """What a resume compares of a policy that Python passed. A model may have other random weights at every start."""
    if is_keras_model(given):
        return None
    if is_module(given):
        return [(type(part), _own_attributes(part)) for part in given.modules()]
    return given


def _module_class() -> type:
    cls: type = sys.modules["torch"].nn.Module
    return cls


def _own_attributes(module: Any) -> dict[str, Any]:
    """Such as a layer's stride, or the activation function that a class was given."""
    attributes = {name: value for name, value in vars(module).items() if not name.startswith("_")}
    return {name: value for name, value in attributes.items() if name != "training" and not hasattr(value, "shape")}


def _keras_outline(model: Any) -> list[Any]:
    outline = []
    for layer in all_layers(model):
        class_name = type(layer).__name__
        if class_name not in _ADDED_BY_BUILDING:
            outline.append((class_name, getattr(layer, "units", 0), layer.trainable))
    return outline


def _module_outline(module: Any) -> list[Any]:
    parts = [(name, type(part).__name__) for name, part in module.named_modules()]
    is_lazy = sys.modules["torch"].nn.parameter.is_lazy
    named = [(name, each) for name, each in module.named_parameters() if not is_lazy(each)]
    return [parts, [(name, tuple(each.shape), each.requires_grad) for name, each in named]]


def _short_hash(outline: list[Any]) -> str:
    return hashlib.sha256(repr(outline).encode()).hexdigest()[:_HASH_DIGITS]
