"""Calling a Keras model as a policy's network: flat rows in, flat rows out."""

import math
from collections.abc import Sequence
from typing import Any

from gymnasium import spaces

from es_engine.policies.keras.feeds import Feed
from es_engine.policies.keras.structure import is_functional
from es_engine.policies.spaces import Space
from es_engine.tensorflow_loader import keras


def call_model(model: Any, inputs: Any, feeds: Sequence[Feed], action_space: Space) -> Any:
    """The model's outputs, side by side in the order of the action space. `inputs` has a row for each observation."""
    ops = keras().ops
    tensors = []
    for feed in feeds:
        tensor = ops.reshape(inputs[:, feed.start : feed.stop], (-1, *feed.shape))
        tensors.append(ops.cast(tensor, feed.dtype))

    outputs = model(_nested_as_declared(model, tensors), training=False)

    rows = []
    for output in _in_order_of_space(outputs, action_space):
        size = math.prod(output.shape[1:])
        rows.append(ops.reshape(ops.cast(output, "float32"), (-1, size)))
    if len(rows) == 1:
        return rows[0]
    return ops.concatenate(rows, axis=1)


def _nested_as_declared(model: Any, tensors: list[Any]) -> Any:
    """The tensors in the dict or list that the model was built with, or the only tensor by itself."""
    if len(tensors) > 1 or is_functional(model):
        declared = getattr(model, "input", None)
        if declared is not None:
            return keras().tree.pack_sequence_as(declared, tensors)
    return tensors[0]


def _in_order_of_space(outputs: Any, space: Space) -> list[Any]:
    """The output tensors as a flat list. Where they are nested as the space is, they get the order of the space.

    Keras's own flattening would sort the keys of a dict.
    """
    if isinstance(space, spaces.Dict) and isinstance(outputs, dict) and set(outputs) == set(space.spaces):
        children = [(outputs[key], child_space) for key, child_space in space.spaces.items()]
    elif isinstance(space, spaces.Tuple) and isinstance(outputs, list | tuple) and len(outputs) == len(space):
        children = list(zip(outputs, space.spaces, strict=True))
    else:
        return list(keras().tree.flatten(outputs))

    tensors = []
    for child_outputs, child_space in children:
        tensors += _in_order_of_space(child_outputs, child_space)
    return tensors
