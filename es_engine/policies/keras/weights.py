"""The variables of a Keras model as flat vectors."""

import math
from typing import Any

import numpy as np

from es_engine.errors import UsageError
from es_engine.policies.networks import Floats


def is_float(variable: Any) -> bool:
    return "float" in variable.dtype  # the dtype is a name, such as "float32" or "bfloat16"


def float_variables(model: Any) -> list[Any]:
    """The variables that make up the complete weights of a traced model. Any other is a constant of its graph."""
    return [variable for variable in model.weights if is_float(variable)]


def fixed_and_trainable(name: str, model: Any, variables: list[Any]) -> tuple[Floats, Floats]:
    """The values of these variables as two vectors: `Network.fixed`, and the weights that training changes."""
    trainable_ids = {id(variable) for variable in model.trainable_weights}  # `==` on variables compares their values
    if not any(id(variable) in trainable_ids for variable in variables):
        raise UsageError(f"policy {name} has no trainable weights; unfreeze a layer")

    values = np.concatenate([np.asarray(variable).astype(np.float32).ravel() for variable in variables])
    if not np.isfinite(values).all():
        raise UsageError(f"policy {name} has weights that are NaN or infinite")

    sizes = [math.prod(variable.shape) for variable in variables]
    is_trainable = np.repeat([id(variable) in trainable_ids for variable in variables], sizes)
    fixed = np.where(is_trainable, np.float32("nan"), values)
    return fixed, values[is_trainable]
