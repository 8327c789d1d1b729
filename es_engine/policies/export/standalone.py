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


def _sigmoid(x: Any) -> Any:
    return 0.5 * np.tanh(0.5 * x) + 0.5  # this form cannot overflow


ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "linear": lambda x: x,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": _sigmoid,
}


class Policy:
    """The observation filter, the network with its memory, and the decoding of the action."""

    def __init__(self, parts: Any = None) -> None:
        self._parts = parts or _load_parts()  # by default, the data at the end of this file
        self.reset()

    def reset(self) -> None:
        """Clear the recurrent memory, for a new episode."""
        self._memories = [np.zeros(layer["memory_size"], np.float32) for layer in self._parts["layers"]]

    def act(self, observation: Any) -> Any:
        """The action for one observation."""
        parts = self._parts
        x = np.concatenate([_encode(leaf, observation) for leaf in parts["observations"]])
        if not np.isfinite(x).all():
            raise ValueError("the observation holds NaN or an infinity")
        if parts["filter"] is not None:
            x = _normalize(parts["filter"], x)
        x = x.astype(np.float32)
        for layer, memory in zip(parts["layers"], self._memories, strict=True):
            x = forward(layer, x, memory)
        values = (_decode(leaf, x) for leaf in parts["actions"])
        return _assemble(parts["action_nesting"], values)


def _encode(leaf: dict[str, Any], observation: Any) -> Any:
    """One array of the observation as a flat vector. Categories become one-hot."""
    for key in leaf["path"]:
        observation = observation[key]
    values = np.asarray(observation, np.float64)
    if values.shape != leaf["shape"]:
        raise ValueError(f"{leaf['label']} has shape {values.shape}; its space has shape {leaf['shape']}")

    one_hot = leaf["one_hot"]
    if one_hot is None:
        return values.ravel()
    is_hot = values.ravel()[one_hot["entries"]] == one_hot["categories"]
    if is_hot.sum() != values.size:
        raise ValueError(f"{leaf['label']} is {observation}, which is outside its space")
    return is_hot.astype(np.float64)


def _normalize(statistics: dict[str, Any], x: Any) -> Any:
    x = (x - statistics["mean"]) * statistics["gain"]
    return np.clip(x, -statistics["clip"], statistics["clip"])


def forward(layer: dict[str, Any], x: Any, memory: Any = None) -> Any:
    """A layer's output for the vector `x`. A recurrent layer updates `memory` in place."""
    kind = layer["kind"]
    if kind == "GRU":
        return _gru(layer, x, memory)
    if kind == "LSTM":
        return _lstm(layer, x, memory)
    if kind == "Interleave":
        return _interleave(layer, x)
    if kind == "Convolution":
        return _dense(layer, _patches(layer, x)).ravel()
    return _dense(layer, x)


def _dense(layer: dict[str, Any], x: Any) -> Any:
    kernel = layer["arrays"][0]
    sums = x @ kernel.reshape(-1, kernel.shape[-1])
    if layer["bias"]:
        sums = sums + layer["arrays"][1]
    return ACTIVATIONS[layer["activation"]](sums)


def _patches(layer: dict[str, Any], x: Any) -> Any:
    """The pixels under a convolution's window, as one row for each position of the window."""
    image = x.reshape(layer["image"])
    windows = np.lib.stride_tricks.sliding_window_view(image, layer["window"], axis=(0, 1))
    down, across = layer["strides"]
    windows = np.moveaxis(windows[::down, ::across], 2, -1)  # (row, column, *window, channel)
    rows, columns = windows.shape[:2]
    return windows.reshape(rows * columns, -1)


def _interleave(layer: dict[str, Any], x: Any) -> Any:
    """A stack of frames as one image, with the frames among its channels."""
    stack = x.reshape(layer["frames"], -1, layer["depth"])
    return stack.swapaxes(0, 1).ravel()


def _gru(layer: dict[str, Any], x: Any, state: Any) -> Any:
    kernel, recurrent_kernel, biases = layer["arrays"]
    bias, recurrent_bias = biases
    x_update, x_reset, x_candidate = (x @ kernel + bias).reshape(3, -1)
    h_update, h_reset, h_candidate = (state @ recurrent_kernel + recurrent_bias).reshape(3, -1)
    update = _sigmoid(x_update + h_update)
    reset = _sigmoid(x_reset + h_reset)
    candidate = np.tanh(x_candidate + reset * h_candidate)
    state[:] = update * state + (1 - update) * candidate
    return state


def _lstm(layer: dict[str, Any], x: Any, memory: Any) -> Any:
    kernel, recurrent_kernel, bias = layer["arrays"]
    state, cell = memory.reshape(2, -1)
    sums = x @ kernel + state @ recurrent_kernel + bias
    input_sum, forget_sum, candidate_sum, output_sum = sums.reshape(4, -1)
    cell[:] = _sigmoid(forget_sum) * cell + _sigmoid(input_sum) * np.tanh(candidate_sum)
    state[:] = _sigmoid(output_sum) * np.tanh(cell)
    return state


def _decode(leaf: dict[str, Any], outputs: Any) -> Any:
    """One array of the action, from the network's outputs."""
    values = outputs[leaf["output_indices"]].astype(np.float64)
    values = values.argmax(axis=1) if leaf["is_choice"] else np.where(leaf["tanh"], np.tanh(values), values)
    values = leaf["offset"] + leaf["scale"] * values
    values = np.fmin(np.fmax(values, leaf["low"]), leaf["high"])  # unlike np.clip, this turns NaN into a bound
    if leaf["is_rounded"]:
        values = np.rint(values)
    values = values.reshape(leaf["shape"]).astype(leaf["dtype"])
    return int(values) if leaf["is_python_int"] else values


def _assemble(nesting: Any, values: Iterator[Any]) -> Any:
    """A copy of the dicts and tuples of `nesting`, with the next of `values` in the place of each None."""
    if isinstance(nesting, dict):
        return {key: _assemble(child, values) for key, child in nesting.items()}
    if isinstance(nesting, tuple):
        return tuple(_assemble(child, values) for child in nesting)
    return next(values)


@functools.cache
def _load_parts() -> Any:
    archive = io.BytesIO(base64.b64decode(_ARRAYS))
    with np.load(archive, allow_pickle=False) as file:
        arrays = [file[f"arr_{index}"] for index in range(len(file.files))]
    return _describe(arrays)


# The rest is data: the description of the policy, and its arrays as an .npz archive in base64.
_describe: Any = None
_ARRAYS = ""
