"""The export as named NumPy arrays, from which a user can rebuild the policy. docs/policies.md lists the names."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.policies.export import python_file, standalone
from es_engine.policies.export.parts import PolicyParts
from es_engine.policies.export.space_json import spaces_as_json
from es_engine.policies.file_format import layer_tree
from es_engine.policies.policy import Policy

_PRODUCER = "es-engine"
_WEIGHTS = ("kernel", "recurrent_kernel", "bias")
_DECODING = ("output_indices", "is_choice", "tanh", "offset", "scale", "low", "high", "is_rounded")


def write(policy: Policy, parts: PolicyParts, path: Path) -> None:
    values: dict[str, Any] = {"producer": _PRODUCER, **spaces_as_json(policy)}
    for observation in parts.observations:
        if observation.one_hot is not None:
            values |= _prefixed(observation.tensor.name, vars(observation.one_hot))

    # Without a filter, these three change nothing. So the same code of the user's runs every policy.
    inputs = policy.architecture.observations.size
    values["filter_mean"] = parts.filter.mean if parts.filter else np.zeros(inputs)
    values["filter_gain"] = parts.filter.gain if parts.filter else np.ones(inputs)
    values["filter_clip"] = parts.filter.clip if parts.filter else np.inf

    values["layers"] = len(parts.layers)
    for index, part in enumerate(parts.layers):
        fields = layer_tree(part.layer) | {"memory_size": part.memory_size}
        fields |= part.named_arrays  # the array `bias` takes the place of the flag of that name
        values |= _prefixed(f"layer_{index}", fields)

    for action in parts.actions:
        values |= _prefixed(action.tensor.name, {name: getattr(action, name) for name in _DECODING})
    np.savez_compressed(path, **values)


def load(policy: Policy, parts: PolicyParts, path: Path) -> standalone.Policy:
    """The code of the Python export, on the numbers of the file. Only the spaces come from the policy."""
    with np.load(path, allow_pickle=False) as file:
        arrays = dict(file)

    description = python_file.description(policy, parts)
    for leaf, observation in zip(description["observations"], parts.observations, strict=True):
        if observation.one_hot is not None:
            leaf["one_hot"] = _with_prefix_removed(observation.tensor.name, arrays)
    description["filter"] = _with_prefix_removed("filter", arrays)
    description["layers"] = [_read_layer(f"layer_{index}", arrays) for index in range(arrays["layers"])]
    for leaf, action in zip(description["actions"], parts.actions, strict=True):
        leaf.update({name: arrays[f"{action.tensor.name}_{name}"] for name in _DECODING})
    return standalone.Policy(description)


def is_replaceable(path: Path) -> bool:
    """Whether `path` is an earlier export."""
    try:
        with zipfile.Path(path, "producer.npy").open("rb") as file:
            return str(np.load(file, allow_pickle=False)) == _PRODUCER
    except (OSError, zipfile.BadZipFile, ValueError, LookupError, EOFError):
        return False


def _prefixed(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}_{name}": value for name, value in values.items()}


def _with_prefix_removed(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(f"{prefix}_"): array for name, array in arrays.items() if name.startswith(f"{prefix}_")}


def _read_layer(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Any]:
    fields = _with_prefix_removed(prefix, arrays)
    weights = [fields.pop(name) for name in _WEIGHTS if name in fields]
    return {name: array.tolist() for name, array in fields.items()} | {"arrays": weights, "bias": True}
