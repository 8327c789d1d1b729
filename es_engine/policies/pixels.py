"""The `cnn` policy: the network of Mnih et al. (2016), with the virtual batch normalisation of Salimans et al. (2017).

Each hidden layer is normalised by the mean and variance that it has, under the candidate's own weights, on one fixed
batch of observations. That is worked out once an episode and folded into the layer's weights, so a step costs nothing.
"""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from es_engine.errors import UsageError
from es_engine.optimizers.blas import one_thread
from es_engine.policies.export.standalone import ACTIVATIONS, forward
from es_engine.policies.networks import CNN, Floats, Network, NetworkSettings, check_size, split
from es_engine.policies.spaces import Space
from es_native.layers import Convolution, Dense, Interleave, Layer

_FILTERS, _HIDDEN = (16, 32), 256
_LARGE = ((8, 4), (4, 2))  # the window and stride of each convolution
_SMALL = ((3, 1), (3, 1))
_LEAST_LARGE_SIDE = 20
_EPSILON = 1e-3  # added to a variance
_MOST_REFERENCE_NUMBERS = 250_000_000


@dataclass(frozen=True, eq=False)
class PixelNetwork(Network):
    """With a `reference`, a hidden bias is added after normalisation, and the weights end with each gain less 1."""

    scale: float  # of the inputs
    reference: NDArray[Any] | None = None  # a row for each observation

    @functools.cached_property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers) + sum(math.prod(shape) for shape in self._gain_shapes)

    def complete(self, weights: Floats) -> Floats:
        if weights.ndim > 1:
            return np.stack([self.complete(row) for row in weights])
        whole = weights[: sum(layer.size for layer in self.layers)].copy()
        by_layer = self.by_layer(whole)
        next(filter(None, by_layer))[0] *= self.scale
        if self.reference is not None:
            gains = iter(split(weights[len(whole) :], self._gain_shapes))
            x = self.reference.astype(np.float32)
            with one_thread, np.errstate(all="ignore"):
                for layer, arrays in zip(self.layers[:-1], by_layer, strict=False):
                    part = {"kind": type(layer).__name__, **dataclasses.asdict(layer), "arrays": arrays}
                    x = _normalise(part, x, 1 + next(gains)) if arrays else forward(part, x)
        return whole

    @property
    def _gain_shapes(self) -> list[tuple[int, ...]]:
        return [layer.shapes[1] for layer in self.layers[:-1] if layer.shapes and self.reference is not None]


def pixel_network(space: Space, outputs: int, settings: NetworkSettings) -> PixelNetwork:
    """The network for an image space, still without its reference batch."""
    if not (isinstance(space, spaces.Box) and 2 <= len(space.shape) <= 4):
        raise UsageError(
            f"policy cnn needs an image or a stack of images as its observation, got {space!s:.200}; use mlp, "
            "or a keras: model"
        )
    frames, height, width, depth = _layout(space.shape)
    size = math.prod(space.shape)
    if size * settings.reference_batch > _MOST_REFERENCE_NUMBERS:
        raise UsageError(f"images of {size:,} numbers are too large; shrink them, or lower network.reference_batch")
    layers: list[Layer] = [Interleave(size, size, frames, depth)] * (frames > 1)
    image = (height, width, frames * depth)
    geometry = _LARGE if min(height, width) >= _LEAST_LARGE_SIDE else _SMALL
    for filters, (side, stride) in zip(_FILTERS, geometry, strict=True):
        window = [min(side, length) for length in image[:2]]
        layers.append(convolution := Convolution.over(image, window, (stride, stride), filters, settings.activation))
        image = convolution.result
    layers += [Dense(math.prod(image), _HIDDEN, settings.activation), Dense(_HIDDEN, outputs, "linear", settings.bias)]
    network = PixelNetwork(CNN, tuple(layers), 1 / 255 if space.dtype == np.uint8 and space.high.max() == 255 else 1.0)
    check_size(CNN, network.size)
    return network


def _layout(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Frames, height, width and channels. Of three axes, the first is the frames only if it is the shortest."""
    if len(shape) == 3:
        return (*shape, 1) if shape[0] < min(shape[1:]) else (1, *shape)
    return (1, *shape, 1) if len(shape) == 2 else shape


def _normalise(part: dict[str, Any], x: Floats, gain: Floats) -> Any:
    """Change a layer's arrays so that it is normalised over the rows of `x`, and return its outputs for them."""
    kernel, bias = part["arrays"]
    sums = forward(part | {"activation": "linear", "bias": False}, x).reshape(-1, len(bias))
    ones = np.full(len(sums), 1 / len(sums), np.float32)  # a product is far quicker than a mean down narrow columns
    mean = ones @ sums
    sums -= mean
    factor = gain / np.sqrt(ones @ np.square(sums) + _EPSILON)
    sums *= factor
    sums += bias
    kernel *= factor
    bias -= mean * factor
    return ACTIVATIONS[part["activation"]](sums).reshape(len(x), -1)
