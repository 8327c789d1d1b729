"""For each of PyTorch's layers, the kernels' layer and the order of its weights, which is that of Keras."""

from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.policies.pytorch.loading import torch
from es_engine.policies.user_models import NoKernel
from es_native.layers import GRU, LSTM, Convolution, Dense, Interleave, Layer

# For each option of a layer, the values that the kernels have.
_CONVOLUTION_OPTIONS: dict[str, list[Any]] = {"padding": [(0, 0), "valid"], "dilation": [(1, 1)], "groups": [1]}
_RECURRENT_OPTIONS: dict[str, list[Any]] = {"bias": [True], "bidirectional": [False], "proj_size": [0]}
_GRU_GATES = [1, 0, 2]  # PyTorch has the reset gate before the update gate.


class LayerChain:
    """The layers so far, and which of the module's numbers each of their weights is.

    `values` has all parameters of the module end to end. The searched ones come first, as in a row of its form.
    Each `add` takes the positions of a layer's inputs, as in `to_layers`, and returns those of its outputs.
    """

    def __init__(self, module: Any, searched: list[str], inputs: int) -> None:
        named = dict(module.named_parameters())
        parameters = [named[key] for key in searched] + [each for key, each in named.items() if key not in searched]
        for parameter in parameters:
            if parameter.dtype != torch().float32:
                raise NoKernel(f"weights of type {parameter.dtype}")
        self.values: Array = np.concatenate([parameter.numpy().ravel() for parameter in parameters])
        self.layers: list[Layer] = []
        self._inputs = inputs
        self._searched_size = sum(named[key].numel() for key in searched)
        starts = np.cumsum([0, *(parameter.numel() for parameter in parameters)])
        self._starts = {id(parameter): start for parameter, start in zip(parameters, starts, strict=False)}
        self._sources: list[Array] = []

    @property
    def outputs(self) -> int:
        return self.layers[-1].outputs if self.layers else self._inputs

    @property
    def sources(self) -> Array:
        """For each of the complete weights, its index in `values`."""
        return np.concatenate([indices.ravel() for indices in self._sources])

    def add_dense(self, linear: Any, positions: Any) -> Any:
        self._add_matrix(self._indices(linear.weight), positions)
        if linear.bias is not None:
            self._sources.append(self._indices(linear.bias))
        self.layers.append(Dense(linear.in_features, linear.out_features, bias=linear.bias is not None))
        return self._row_of_outputs(positions)

    def add_convolution(self, conv: Any, positions: Any) -> Any:
        """The kernels have an image's channels last, and PyTorch has them first."""
        _check_options(conv, _CONVOLUTION_OPTIONS)
        channels, height, width = positions.shape[-3:]
        image = positions.numpy().reshape(-1, height, width)
        if len(image) != channels:
            raise NoKernel("Conv2d over several images")
        if not _is_in_order(image.transpose(1, 2, 0)):
            if not _is_in_order(image):
                raise NoKernel("Conv2d over an image whose axes have been mixed")
            self.layers.append(Interleave(image.size, image.size, frames=channels, depth=1))

        self._sources.append(self._indices(conv.weight).transpose(2, 3, 1, 0))
        has_bias = conv.bias is not None
        if has_bias:
            self._sources.append(self._indices(conv.bias))
        shape = (height, width, channels)
        layer = Convolution.over(shape, conv.kernel_size, conv.stride, conv.out_channels, bias=has_bias)
        self.layers.append(layer)
        outputs = torch().arange(layer.outputs).reshape(layer.result).permute(2, 0, 1).contiguous()
        return outputs.reshape(positions.shape[:-3] + outputs.shape)

    def add_recurrent(self, module: Any, positions: Any) -> Any:
        """A GRU or an LSTM with any number of layers, or one cell."""
        _check_options(module, _RECURRENT_OPTIONS)
        kind = type(module).__name__
        suffixes = [""] if kind.endswith("Cell") else [f"_l{index}" for index in range(module.num_layers)]
        add_layer = self._add_gru if kind.startswith("GRU") else self._add_lstm
        for suffix in suffixes:
            names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
            add_layer([self._indices(getattr(module, name + suffix)) for name in names], module.hidden_size, positions)
            positions = self._row_of_outputs(positions)
        return positions

    def _add_gru(self, arrays: list[Array], units: int, positions: Any) -> None:
        by_gate = [array.reshape(3, units, -1)[_GRU_GATES].reshape(array.shape) for array in arrays]
        input_matrix, recurrent_matrix, input_bias, recurrent_bias = by_gate
        self._add_matrix(input_matrix, positions)
        self._sources += [recurrent_matrix.T, input_bias, recurrent_bias]
        self.layers.append(GRU(positions.numel(), units))

    def _add_lstm(self, arrays: list[Array], units: int, positions: Any) -> None:
        """The kernels have one bias, where PyTorch adds two. So the first takes their sum, and the second zero."""
        input_matrix, recurrent_matrix, input_bias, recurrent_bias = arrays
        if (input_bias[0] < self._searched_size) != (recurrent_bias[0] < self._searched_size):
            raise NoKernel("an LSTM with only one frozen bias")
        self.values[input_bias] += self.values[recurrent_bias]
        self.values[recurrent_bias] = 0
        self._add_matrix(input_matrix, positions)
        self._sources += [recurrent_matrix.T, input_bias]
        self.layers.append(LSTM(positions.numel(), units))

    def _add_matrix(self, matrix: Array, positions: Any) -> None:
        """PyTorch has a column for each input. The kernels have a row, in the order of the inputs' positions."""
        if positions.numel() != positions.shape[-1]:
            raise NoKernel("a layer over several rows")
        self._sources.append(matrix.T[positions.numpy().ravel().argsort()])

    def _row_of_outputs(self, input_positions: Any) -> Any:
        return torch().arange(self.outputs).reshape(*input_positions.shape[:-1], -1)

    def _indices(self, parameter: Any) -> Array:
        """Of the parameter's entries in `values`, in its shape."""
        if id(parameter) not in self._starts:
            raise NoKernel("weights that are used twice, or are no parameters")
        indices: Array = self._starts.pop(id(parameter)) + np.arange(parameter.numel()).reshape(parameter.shape)
        return indices


def _check_options(module: Any, supported: dict[str, list[Any]]) -> None:
    for option, values in supported.items():
        value = getattr(module, option, values[0])
        if value not in values:
            raise NoKernel(f"{type(module).__name__} with {option}={value!r}")


def _is_in_order(positions: Array) -> bool:
    return np.array_equal(positions.ravel(), np.arange(positions.size))
