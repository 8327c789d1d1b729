"""The `cnn` policy: the network of Mnih et al. (2016), with virtual batch normalisation."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.policies.batch_norm import fold_batch_norm
from es_engine.policies.network_names import CNN
from es_engine.policies.networks import Floats, Network, NetworkSettings, check_size, split
from es_engine.policies.spaces import Space
from es_native.layers import Convolution, Dense, Interleave, Layer


@dataclass(frozen=True)
class _ConvolutionSize:
    """The number of filters of a convolution, the side of its square window, and its stride."""

    filters: int
    window: int
    stride: int


_FOR_LARGE_IMAGES = (_ConvolutionSize(filters=16, window=8, stride=4), _ConvolutionSize(filters=32, window=4, stride=2))
_FOR_SMALL_IMAGES = (_ConvolutionSize(filters=16, window=3, stride=1), _ConvolutionSize(filters=32, window=3, stride=1))
_SMALLEST_LARGE_SIDE = 20  # pixels
_HIDDEN_UNITS = 256
_MOST_REFERENCE_NUMBERS = 250_000_000


@dataclass(frozen=True, eq=False)
class PixelNetwork(Network):
    """A convolutional network. If it has a `reference` batch, its hidden layers are normalised over that batch.

    The weights are then those of the layers, followed by `gain - 1` for each hidden unit or filter. So a gain starts
    at 1 when its weight starts at 0.
    """

    input_scale: float  # 1 / 255 for images of bytes
    reference: Array | None = None  # a row for each observation

    @functools.cached_property
    def size(self) -> int:
        return self._complete_size + sum(math.prod(shape) for shape in self._gain_shapes)

    def complete(self, weights: Floats) -> Floats:
        """The layers' weights, with the input scale and the normalisation folded into them."""
        if weights.ndim > 1:
            return np.stack([self.complete(row) for row in weights])
        complete = weights[: self._complete_size].copy()
        by_layer = self.by_layer(complete)
        first_kernel = next(arrays[0] for arrays in by_layer if arrays)
        first_kernel *= self.input_scale
        if self.reference is not None:
            gains = split(1 + weights[self._complete_size :], self._gain_shapes)
            fold_batch_norm(self.layers[:-1], by_layer[:-1], gains, self.reference)
        return complete

    @property
    def _complete_size(self) -> int:
        return sum(layer.size for layer in self.layers)

    @property
    def _gain_shapes(self) -> list[tuple[int, ...]]:
        """A hidden layer has one gain for each of its biases."""
        if self.reference is None:
            return []
        return [layer.shapes[1] for layer in self.layers[:-1] if layer.shapes]


def pixel_network(space: Space, outputs: int, settings: NetworkSettings) -> PixelNetwork:
    """The network for an image space, still without its reference batch."""
    if not (isinstance(space, spaces.Box) and 2 <= len(space.shape) <= 4):
        raise UsageError(
            f"policy cnn needs an image or a stack of images as its observation, got {space!s:.200}; use mlp, "
            "or a keras: model"
        )
    size = math.prod(space.shape)
    if size * settings.reference_batch > _MOST_REFERENCE_NUMBERS:
        raise UsageError(f"images of {size:,} numbers are too large; shrink them, or lower network.reference_batch")

    layers = _image_layers(space.shape, settings.activation)
    layers.append(Dense(layers[-1].outputs, _HIDDEN_UNITS, settings.activation))
    layers.append(Dense(_HIDDEN_UNITS, outputs, "linear", settings.bias))
    holds_bytes = space.dtype == np.uint8 and space.high.max() == 255
    network = PixelNetwork(CNN, tuple(layers), input_scale=1 / 255 if holds_bytes else 1.0)
    check_size(CNN, network.size)
    return network


def _image_layers(shape: tuple[int, ...], activation: str) -> list[Layer]:
    """The convolutions. For a stack of frames, a layer before them turns the frames into channels."""
    frames, height, width, depth = _four_axes(shape)
    layers: list[Layer] = []
    if frames > 1:
        layers.append(Interleave(math.prod(shape), math.prod(shape), frames, depth))

    image = (height, width, frames * depth)
    is_large = min(height, width) >= _SMALLEST_LARGE_SIDE
    sizes = _FOR_LARGE_IMAGES if is_large else _FOR_SMALL_IMAGES
    for size in sizes:
        window = [min(size.window, side) for side in image[:2]]
        convolution = Convolution.over(image, window, (size.stride, size.stride), size.filters, activation)
        layers.append(convolution)
        image = convolution.result
    return layers


def _four_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape as (frames, height, width, channels). Of three axes, the first is the frames if it is the shortest."""
    if len(shape) == 2:
        return (1, *shape, 1)
    if len(shape) == 4:
        return shape
    if shape[0] < min(shape[1:]):
        return (*shape, 1)
    return (1, *shape)
