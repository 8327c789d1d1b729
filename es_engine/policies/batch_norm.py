"""Virtual batch normalisation (Salimans et al. 2017), folded into a network's weights.

Each hidden layer is normalised by the mean and the variance that it has, under a candidate's own weights, on one fixed
batch of observations: the reference batch. This is computed once for each episode, so it adds no cost to a step.

The order of the operations here decides the bits of a `cnn` run. That is why this module has its own forward pass, and
does not share the one in the exported Python file, whose text is free to change.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from es_engine.arrays import Array
from es_engine.cluster import one_thread
from es_engine.policies.networks import Floats
from es_native.layers import Convolution, Dense, Interleave, Layer

_EPSILON = 1e-3  # added to a variance
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "linear": lambda x: x,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 0.5 * np.tanh(0.5 * x) + 0.5,
}


def fold_batch_norm(
    layers: Sequence[Layer], arrays: Sequence[list[Floats]], gains: Sequence[Floats], reference: Array
) -> None:
    """Change the arrays of these layers in place, so that each layer is normalised over the rows of `reference`.

    `gains` has an array for each layer that has weights. The gain and the layer's bias apply after the normalisation.
    """
    x = reference.astype(np.float32)
    remaining_gains = iter(gains)
    # Several threads would change the bits. Weights that overflow are left for the episode to deal with.
    with one_thread, np.errstate(all="ignore"):
        for layer, layer_arrays in zip(layers, arrays, strict=True):
            if isinstance(layer, Interleave):
                x = _interleave(layer, x)
            else:
                assert isinstance(layer, Convolution | Dense)
                kernel, bias = layer_arrays
                x = _fold_layer(layer, kernel, bias, next(remaining_gains), x)


def _fold_layer(layer: Convolution | Dense, kernel: Floats, bias: Floats, gain: Floats, x: Array) -> Array:
    """Normalise one layer over the rows of `x`, and return its outputs for these rows."""
    matrix = kernel.reshape(-1, len(bias))
    inputs = _patches(layer, x) if isinstance(layer, Convolution) else x
    sums = inputs @ matrix  # a column for each unit or filter

    # A product with this vector is a mean, and is much faster than `mean(axis=0)` on narrow columns.
    averager = np.full(len(sums), 1 / len(sums), np.float32)
    mean = averager @ sums
    sums -= mean
    variance = averager @ np.square(sums)
    factor = gain / np.sqrt(variance + _EPSILON)
    sums *= factor
    sums += bias

    kernel *= factor
    bias -= mean * factor
    return _ACTIVATIONS[layer.activation](sums).reshape(len(x), -1)


def _patches(layer: Convolution, x: Array) -> Array:
    """The pixels under the window, as one row for each image and each position of the window."""
    images = x.reshape(-1, *layer.image)
    windows = sliding_window_view(images, layer.window, axis=(1, 2))  # (image, row, column, channel, *window)
    down, across = layer.strides
    channels_last = np.moveaxis(windows[:, ::down, ::across], 3, 5)
    height, width = layer.window
    channels = images.shape[-1]
    return channels_last.reshape(-1, height * width * channels)


def _interleave(layer: Interleave, x: Array) -> Array:
    stacks = x.reshape(len(x), layer.frames, -1, layer.depth)  # (image, frame, pixel, channel)
    return stacks.swapaxes(1, 2).reshape(len(x), -1)
