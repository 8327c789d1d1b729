"""A policy trained with es-engine. It needs NumPy alone.

policy = Policy()
policy.reset()  # at the start of each episode
action = policy.act(observation)
"""

import base64
import functools
import io
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "linear": lambda x: x,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 0.5 * np.tanh(0.5 * x) + 0.5,
}


class Policy:
    """The observation filter, the network with its memory, and the decoding of the action."""

    def __init__(self) -> None:
        self._parts = _parts()
        self.reset()

    def reset(self) -> None:
        """Clear the recurrent memory, for a new episode."""
        self._memory = [np.zeros(layer["memory"], np.float32) for layer in self._parts["layers"]]

    def act(self, observation: Any) -> Any:
        """The action for one observation."""
        parts = self._parts
        x = np.concatenate([_encode(leaf, observation) for leaf in parts["observations"]])
        if not np.isfinite(x).all():
            raise ValueError("the observation holds NaN or an infinity")
        if parts["filter"]:
            mean, gain, clip = parts["filter"]
            x = np.clip((x - mean) * gain, -clip, clip)
        x = x.astype(np.float32)
        for layer, memory in zip(parts["layers"], self._memory, strict=True):
            x = forward(layer, x, memory)
        return _assemble(parts["structure"], (_decode(leaf, x) for leaf in parts["actions"]))


def forward(layer: dict[str, Any], x: Any, memory: Any = None) -> Any:
    """A layer's output for the vector `x`. Updates `memory` in place. Without memory, `x` may have several rows."""
    kind, arrays, rows = layer["kind"], layer["arrays"], x.shape[:-1]
    sigmoid = ACTIVATIONS["sigmoid"]
    if kind == "Interleave":
        return x.reshape(*rows, layer["frames"], -1, layer["depth"]).swapaxes(-3, -2).reshape(*rows, -1)
    if kind == "GRU":
        fed = (x @ arrays[0] + arrays[2][0]).reshape(3, -1)
        recalled = (memory @ arrays[1] + arrays[2][1]).reshape(3, -1)
        update, reset = sigmoid(fed[:2] + recalled[:2])
        memory[:] = update * memory + (1 - update) * np.tanh(fed[2] + reset * recalled[2])
        return memory
    if kind == "LSTM":
        state, cell = memory.reshape(2, -1)
        enter, forget, candidate, leave = (x @ arrays[0] + state @ arrays[1] + arrays[2]).reshape(4, -1)
        cell[:] = sigmoid(forget) * cell + sigmoid(enter) * np.tanh(candidate)
        state[:] = sigmoid(leave) * np.tanh(cell)
        return state
    matrix = arrays[0].reshape(-1, arrays[0].shape[-1])
    if kind == "Convolution":
        windows = np.lib.stride_tricks.sliding_window_view(x.reshape(-1, *layer["image"]), layer["window"], (1, 2))
        down, across = layer["strides"]
        x = np.moveaxis(windows[:, ::down, ::across], 3, 5).reshape(-1, len(matrix))
    y = x @ matrix + arrays[1] if layer["bias"] else x @ matrix
    return ACTIVATIONS[layer["activation"]](y).reshape(*rows, -1)


def _encode(leaf: dict[str, Any], observation: Any) -> Any:
    for key in leaf["path"]:
        observation = observation[key]
    values = np.asarray(observation, np.float64)
    if values.shape != leaf["shape"]:
        raise ValueError(f"{leaf['label']} has shape {values.shape}; its space has shape {leaf['shape']}")
    if "categories" not in leaf:
        return values.ravel()
    hot = values.ravel()[leaf["entries"]] == leaf["categories"]
    if hot.sum() != values.size:
        raise ValueError(f"{leaf['label']} is {observation}, which is outside its space")
    return hot.astype(np.float64)


def _decode(leaf: dict[str, Any], outputs: Any) -> Any:
    values = outputs[leaf["places"]].astype(np.float64)
    values = values.argmax(axis=1) if values.ndim == 2 else np.where(leaf["tanh"], np.tanh(values), values)
    values = np.fmin(np.fmax(leaf["offset"] + leaf["scale"] * values, leaf["low"]), leaf["high"])
    values = (np.rint(values) if leaf["whole"] else values).reshape(leaf["shape"]).astype(leaf["dtype"])
    return int(values) if leaf["discrete"] else values


def _assemble(structure: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(structure, dict):
        return {key: _assemble(child, leaves) for key, child in structure.items()}
    return next(leaves) if structure is None else tuple(_assemble(child, leaves) for child in structure)


@functools.cache
def _parts() -> Any:
    with np.load(io.BytesIO(base64.b64decode(_ARRAYS)), allow_pickle=False) as file:
        return _describe([file[f"arr_{index}"] for index in range(len(file.files))])


# The rest is data.
_describe: Any = None
_ARRAYS = ""
