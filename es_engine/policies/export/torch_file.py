"""The export as a PyTorch `state_dict`. It holds only weights, so the filter is folded into the first layer."""

import collections
import dataclasses
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from es_engine.errors import UsageError
from es_engine.policies.export.parts import ActionPart, PolicyParts
from es_engine.policies.filter import FilterSettings
from es_engine.policies.networks import Floats, Network
from es_engine.policies.policy import Policy
from es_engine.policies.pytorch.eager import EagerNetwork
from es_engine.policies.pytorch.loading import torch
from es_engine.policies.pytorch.translated import TranslatedNetwork
from es_native.layers import GRU, LSTM, Dense

_PRODUCER = "exported by es-engine"
_CLASS_OF_ACTIVATION = {"tanh": "Tanh", "relu": "ReLU", "sigmoid": "Sigmoid"}
_NO_CLIP = FilterSettings(enabled=False)
_OTHER_FORMATS = "export it as policy.py or policy.onnx, or train with filter.enabled = false"


def can_hold(network: Network) -> bool:
    """It holds a user's module, or else dense layers as a `torch.nn.Sequential`."""
    if isinstance(network, TranslatedNetwork | EagerNetwork):
        return True
    return bool(network.layers) and all(isinstance(layer, Dense) for layer in network.layers)


def write(policy: Policy, parts: PolicyParts, path: Path) -> None:
    policy = _ready_for_folding(policy)
    network = policy.architecture.network
    torch()  # The stored form gives tensors only once PyTorch is imported.
    weights = _with_filter_folded(policy) if _is_filtered(policy) else policy.weights
    if isinstance(network, TranslatedNetwork | EagerNetwork):
        state: Any = collections.OrderedDict(network.state_dict(weights))
    else:
        state = _sequential_state(network, weights)
    state._metadata = {_PRODUCER: {}}  # PyTorch keeps notes on each layer there, and ignores any other.
    torch().save(state, path)


def load(policy: Policy, parts: PolicyParts, path: Path) -> Policy | None:
    """The file's weights as a policy without a filter. None if that needs a module which is not at hand."""
    network = _ready_for_folding(policy).architecture.network
    state = torch().load(path, weights_only=True)
    if isinstance(network, EagerNetwork):
        if not network.has_module:
            return None
        weights = network.module_form.row(state)
    elif isinstance(network, TranslatedNetwork):
        weights = network.weights_of(state)
    else:
        module = torch().nn.Sequential(*(getattr(torch().nn, kind)(*sizes) for kind, sizes in _sequence(network)))
        module.load_state_dict(state)
        weights = np.concatenate([parameter.detach().numpy().T.ravel() for parameter in module.parameters()])
    settings = _NO_CLIP if _is_filtered(policy) else policy.architecture.filter
    return Policy(dataclasses.replace(policy.architecture, network=network, filter=settings), weights)


def is_replaceable(path: Path) -> bool:
    """Whether `path` is an earlier export, and not weights of the user's own."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.endswith("/data.pkl")]
            return any(_PRODUCER.encode() in archive.read(name) for name in names)
    except (OSError, zipfile.BadZipFile):
        return False


def describe(policy: Policy, parts: PolicyParts) -> list[str]:
    """What the report says: where the weights go, and what the module leaves to the user."""
    network = _ready_for_folding(policy).architecture.network
    target = "your module"
    if not isinstance(network, TranslatedNetwork | EagerNetwork):
        layers = [f"nn.{kind}({', '.join(map(str, sizes))})" for kind, sizes in _sequence(network)]
        target = f"nn.Sequential({', '.join(layers)})"
    lines = [f"Load it with load_state_dict into {target}."]
    if _is_filtered(policy):
        clip = policy.architecture.filter.clip
        lost = "" if clip == np.inf else f", without its clip: the module differs beyond {clip:g} stds from the mean"
        lines.append(f"The filter is folded into the first layer{lost}.")
    return lines + [f"With the outputs y, {_decoding(action)}." for action in parts.actions]


def _is_filtered(policy: Policy) -> bool:
    settings = policy.architecture.filter
    return settings.enabled and (policy.filter.count > 0 or settings.clip < np.inf)


def _ready_for_folding(policy: Policy) -> Policy:
    """A network that is no user's module may change: nothing stays frozen, and a filtered first layer gets a bias."""
    network = policy.architecture.network
    if isinstance(network, TranslatedNetwork | EagerNetwork):
        return policy
    weights = network.complete(policy.weights)
    first, *others = network.layers
    if isinstance(first, Dense) and not first.bias and _is_filtered(policy):
        weights = np.insert(weights, first.size, np.zeros(first.outputs))
        first = dataclasses.replace(first, bias=True)
    architecture = dataclasses.replace(policy.architecture, network=Network(network.name, (first, *others)))
    return Policy(architecture, weights, policy.filter.moments)


def _with_filter_folded(policy: Policy) -> Floats:
    """((x - mean) * gain) @ W + b is x @ (gain * W) + b - (mean * gain) @ W."""
    network = policy.architecture.network
    first = network.layers[0] if network.layers else None
    has_bias = isinstance(first, GRU | LSTM) or (isinstance(first, Dense) and first.bias)
    if first is None or not has_bias or (network.fixed is not None and not np.isnan(network.fixed[: first.size]).all()):
        raise UsageError(
            "a state_dict can hold the filter only in a first Linear, GRU or LSTM layer that the kernels run, has a "
            f"bias and is not frozen; {_OTHER_FORMATS if network.layers else 'train with filter.enabled = false'}"
        )
    weights = policy.weights.copy()
    matrix, *_, biases = Network(network.name, (first,)).by_layer(weights)[0]
    input_bias = np.atleast_2d(biases)[0]
    scaled = policy.filter.gain[:, None] * matrix
    input_bias[...] = input_bias - policy.filter.mean @ scaled
    matrix[...] = scaled
    return weights


def _sequence(network: Network) -> list[tuple[str, tuple[Any, ...]]]:
    """The name and arguments of each class in the `Sequential` for a network of dense layers."""
    sequence: list[tuple[str, tuple[Any, ...]]] = []
    for layer in network.layers:
        assert isinstance(layer, Dense)
        sizes = (layer.inputs, layer.outputs)
        sequence.append(("Linear", sizes if layer.bias else (*sizes, False)))
        if layer.activation != "linear":
            sequence.append((_CLASS_OF_ACTIVATION[layer.activation], ()))
    return sequence


def _sequential_state(network: Network, weights: Floats) -> Any:
    indices = [index for index, (kind, _) in enumerate(_sequence(network)) if kind == "Linear"]
    state = collections.OrderedDict()
    for index, arrays in zip(indices, network.by_layer(weights), strict=True):
        for name, array in zip(("weight", "bias"), arrays, strict=False):
            state[f"{index}.{name}"] = torch().from_numpy(array.T.copy())
    return state


def _decoding(action: ActionPart) -> str:
    indices = action.output_indices
    y = f"y[{indices.min()}:{indices.max() + 1}]"
    if action.is_choice:
        y = f"argmax({y})" if len(indices) == 1 else f"the argmax in each group of {_text(action.options)} in {y}"
    elif action.tanh.any():
        y = f"tanh({y})" if action.tanh.all() else f"where({action.tanh.tolist()}, tanh({y}), {y})"
    if (action.scale != 1).any():
        y = f"{_text(action.scale)} * {y}"
    if action.offset.any():
        y = f"{_text(action.offset)} + {y}"
    if not action.is_choice:
        y = f"clip({y}, {_text(action.low)}, {_text(action.high)})"
    return f"{action.tensor.label} is " + (f"round({y})" if action.is_rounded else y)


def _text(numbers: Any) -> str:
    """One number if all are equal."""
    if (numbers == numbers[0]).all():
        return f"{numbers[0]:g}"
    return "[" + ", ".join(f"{number:g}" for number in numbers) + "]"
