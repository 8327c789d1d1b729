"""A policy's network: its layers, the layout of its weights, and their initial values."""

import functools
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

import numpy as np
from annotated_types import Interval
from numpy.typing import NDArray

from es_engine.errors import UsageError
from es_engine.policies.network_names import kind_and_widths
from es_native.layers import GRU, LSTM, Dense, Layer

LARGEST_NETWORK = 100_000_000  # parameters
_HIDDEN_COLUMN_NORM = 1.0
_OUTPUT_COLUMN_NORM = 0.01
_LONGEST_TIME_CONSTANT = 30  # steps
_GRU_UPDATE_GATE = 0  # its place among the gates of the layer
_LSTM_FORGET_GATE = 1

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class NetworkSettings:
    """The settings under [network]."""

    activation: Literal["tanh", "relu", "sigmoid"] = "tanh"
    """The activation of the hidden layers of `mlp` and `cnn`."""
    bias: bool = True
    """Whether dense layers have biases. In `cnn`, it applies to the last layer only."""
    reference_batch: Annotated[int, Interval(ge=0, le=4096)] = 128
    """The number of observations for the virtual batch normalisation of `cnn`. 0 turns it off."""

    def __post_init__(self) -> None:
        if self.reference_batch == 1:
            raise UsageError("network.reference_batch must be at least 2, or 0 for no normalisation, got 1")


class ExternalForward:
    """The forward pass of one lane, in Python, for a network that the kernels cannot run."""

    memory: object  # the recurrent state

    def load(self, complete: Floats) -> None:
        """Take the complete weights for the next episode."""

    def reset_memory(self) -> None:
        """Clear the recurrent state."""

    def __call__(self, inputs: Floats) -> Floats:
        """The outputs for one step."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Network:
    """A chain of layers that the kernels run. It holds no trainable weights.

    There are two weight vectors. The *weights* are the `size` numbers that training changes. The *complete weights* are
    the numbers that the layers compute with. They differ if a user's model has frozen layers, and in a `cnn`.
    """

    name: str
    layers: tuple[Layer, ...]
    _: KW_ONLY
    # If some weights are frozen: the complete weights, with NaN in the place of each trainable one.
    fixed: Floats | None = None

    @functools.cached_property
    def size(self) -> int:
        """The number of trainable weights."""
        if self.fixed is None:
            return sum(layer.size for layer in self.layers)
        return int(self._is_trainable.sum())

    @property
    def fallback_reason(self) -> str | None:
        """Why the kernels cannot run this network, or None if they can."""
        return None

    def external_forward(self) -> ExternalForward:
        """A new forward pass for one lane. Only a subclass without layers has one."""
        raise NotImplementedError

    def complete(self, weights: Floats) -> Floats:
        """The complete weights. `weights` is one candidate, or has a row for each of several."""
        if self.fixed is None:
            return weights
        complete = np.tile(self.fixed, (*weights.shape[:-1], 1))
        complete[..., self._is_trainable] = weights
        return complete

    def by_layer(self, complete: Floats) -> list[list[Floats]]:
        """The weight arrays of each layer, as views of the complete weights."""
        arrays = []
        start = 0
        for layer in self.layers:
            arrays.append(split(complete[start:], layer.shapes))
            start += layer.size
        return arrays

    def initial_weights(self, rng: np.random.Generator) -> Floats:
        """Random columns of norm 1, or 0.01 in the output layer, and biases of zero. A linear policy is all zeros."""
        weights = np.zeros(self.size, np.float32)
        is_linear = len(self.layers) == 1
        for layer, arrays in zip(self.layers, self.by_layer(weights), strict=True):
            if not is_linear:
                norm = _OUTPUT_COLUMN_NORM if layer is self.layers[-1] else _HIDDEN_COLUMN_NORM
                for matrix in _matrices(layer, arrays):
                    _draw_columns(matrix, norm, rng)
            if isinstance(layer, GRU | LSTM):
                _set_time_constants(layer, biases=arrays[-1])
        return weights

    @functools.cached_property
    def _is_trainable(self) -> NDArray[np.bool_]:
        assert self.fixed is not None
        return np.isnan(self.fixed)


def build_network(name: str, inputs: int, outputs: int, settings: NetworkSettings) -> Network:
    """A `linear`, `mlp`, `gru` or `lstm` network."""
    kind, widths = kind_and_widths(name)
    layers = []
    for width in widths:
        layers.append(_hidden_layer(kind, inputs, width, settings))
        inputs = width
    layers.append(Dense(inputs, outputs, "linear", settings.bias))
    network = Network(name, tuple(layers))
    check_size(name, network.size)
    return network


def check_size(name: str, size: int) -> None:
    """Refuse a network of too many parameters."""
    if size > LARGEST_NETWORK:
        raise UsageError(f"policy {name} would have {size:,} parameters; the limit is {LARGEST_NETWORK:,}")


def split(vector: Floats, shapes: Sequence[Sequence[int]]) -> list[Floats]:
    """Consecutive views of `vector`, one of each shape. The vector may be longer than they need."""
    views = []
    start = 0
    for shape in shapes:
        stop = start + math.prod(shape)
        views.append(vector[start:stop].reshape(shape))
        start = stop
    return views


def _hidden_layer(kind: str, inputs: int, width: int, settings: NetworkSettings) -> Layer:
    if kind == "gru":
        return GRU(inputs, width)
    if kind == "lstm":
        return LSTM(inputs, width)
    return Dense(inputs, width, settings.activation, settings.bias)


def _matrices(layer: Layer, arrays: list[Floats]) -> list[Floats]:
    """A layer's arrays without its biases, which come last."""
    if isinstance(layer, GRU | LSTM):
        return arrays[:2]  # one for the inputs and one for the state
    return arrays[:1]


def _draw_columns(matrix: Floats, norm: float, rng: np.random.Generator) -> None:
    """Fill the matrix so that the weights into each output have a random direction and this norm."""
    columns = rng.standard_normal(matrix.shape).reshape(-1, matrix.shape[-1])
    drawn_norms = np.sqrt(np.square(columns).sum(axis=0))
    matrix[...] = (columns * (norm / drawn_norms)).reshape(matrix.shape)


def _set_time_constants(layer: GRU | LSTM, biases: Floats) -> None:
    """Give the units a range of time constants, through the bias of the gate that keeps the state.

    With a bias of zero, a unit loses half its state at each step. An early observation would then have no effect on a
    late action, and the search could not learn to use it.
    """
    gate = _LSTM_FORGET_GATE if isinstance(layer, LSTM) else _GRU_UPDATE_GATE
    biases_by_gate = biases.reshape(-1, layer.outputs)
    biases_by_gate[gate] = np.linspace(0, math.log(_LONGEST_TIME_CONSTANT), layer.outputs)
