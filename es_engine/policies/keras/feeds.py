"""Which part of the observation goes into which input of a Keras model, and in what shape."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from es_engine.errors import UsageError
from es_engine.policies.keras.structure import is_functional
from es_engine.policies.observations import ObservationCodec, is_one_hot
from es_engine.policies.spaces import LeafPath, describe
from es_engine.tensorflow_loader import keras


@dataclass(frozen=True)
class Feed:
    """One input of the model gets `flat_observation[start:stop]`, in this shape and this dtype."""

    start: int
    stop: int
    shape: tuple[int, ...]  # without the batch
    dtype: str


def match_feeds(name: str, model: Any, observations: ObservationCodec) -> list[Feed]:
    """A feed for each input of the model. A single input takes the whole observation, and several take a leaf each."""
    leaf_shapes = _leaf_shapes(observations)
    inputs = getattr(model, "inputs", None)  # a subclassed model, or one that is not built, declares none
    if inputs and len(inputs) > 1:
        return _feeds_by_leaf(name, model, observations, leaf_shapes)

    shape = leaf_shapes[0] if len(leaf_shapes) == 1 else (observations.size,)
    if inputs:
        shape = _input_shape(name, inputs[0], shape, "the observation")
        return [Feed(0, observations.size, shape, inputs[0].dtype)]
    if len(shape) == 1 and _begins_with_rnn(model):
        shape = (1, *shape)  # a sequence of one time step
    return [Feed(0, observations.size, shape, "float32")]


def _leaf_shapes(observations: ObservationCodec) -> list[tuple[int, ...]]:
    """The shape of each leaf as numbers. A one-hot leaf and a scalar are vectors."""
    shapes = []
    for leaf, size in zip(observations.leaves, observations.sizes, strict=True):
        is_vector = is_one_hot(leaf.space) or leaf.space.shape == ()
        shapes.append((size,) if is_vector else leaf.space.shape)
    return shapes


def _begins_with_rnn(model: Any) -> bool:
    return bool(model.layers) and isinstance(model.layers[0], keras().layers.RNN)


def _feeds_by_leaf(
    name: str, model: Any, observations: ObservationCodec, leaf_shapes: list[tuple[int, ...]]
) -> list[Feed]:
    if len(model.inputs) != len(leaf_shapes):
        raise UsageError(
            f"policy {name} has {len(model.inputs)} inputs, and the observation has {len(leaf_shapes)} arrays"
        )
    paths = [leaf.path for leaf in observations.leaves]
    starts = list(itertools.accumulate(observations.sizes, initial=0))
    feeds = []
    for tensor, index in zip(model.inputs, _leaf_indices(model, paths), strict=True):
        shape = _input_shape(name, tensor, leaf_shapes[index], describe("observation", paths[index]))
        feeds.append(Feed(starts[index], starts[index + 1], shape, tensor.dtype))
    return feeds


def _leaf_indices(model: Any, leaf_paths: list[LeafPath]) -> list[int]:
    """For each input of the model, the index of its leaf: by keys or names if they all match, or else in order."""
    leaf_keys = [path[-1] for path in leaf_paths]
    input_names = [tensor.name for tensor in model.inputs]
    input_paths = []
    if is_functional(model):
        input_paths = [path for path, _ in keras().tree.flatten_with_path(model.input)]

    labellings: list[tuple[Sequence[Any], Sequence[Any]]] = []  # of the inputs and of the leaves; the first match wins
    if isinstance(model.input, dict):
        input_keys = [path[-1] for path in input_paths]
        labellings.append((input_paths, leaf_paths))
        labellings.append((input_keys, leaf_keys))
    labellings.append((input_names, leaf_keys))
    labellings.append((input_paths, leaf_paths))

    for input_labels, leaf_labels in labellings:
        are_distinct = len(set(leaf_labels)) == len(leaf_labels)
        if are_distinct and set(input_labels) == set(leaf_labels):
            return [leaf_labels.index(label) for label in input_labels]
    return list(range(len(leaf_paths)))


def _input_shape(name: str, tensor: Any, observed: tuple[int, ...], label: str) -> tuple[int, ...]:
    """The shape of a model's input, without the batch, and with a length for each axis that Keras leaves open.

    It must be the `observed` shape, or that shape flattened. Axes of length 1 do not count.
    """
    declared = tuple(tensor.shape[1:])
    defaults = observed if len(declared) == len(observed) else (1,) * len(declared)
    shape = tuple(length or default for length, default in zip(declared, defaults, strict=True))
    flattened = (math.prod(observed),)
    if _squeezed(shape) not in (_squeezed(observed), _squeezed(flattened)):
        raise UsageError(f"policy {name} takes the shape {declared}, and {label} has the shape {observed} as numbers")
    return shape


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]
