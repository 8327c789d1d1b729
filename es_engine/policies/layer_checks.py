"""Checks on the layers that a file describes. The kernels check no bounds, so wrong sizes would corrupt memory."""

import itertools
import math

from es_engine.policies.networks import Network
from es_native.layers import GRU, LSTM, Convolution, Dense, Interleave, Layer


def layers_fit(network: Network, inputs: int, outputs: int) -> bool:
    """Whether the network's layers are valid, and lead from `inputs` numbers to `outputs` numbers."""
    layers = network.layers
    if not layers:
        return network.fallback_reason is not None
    if layers[0].inputs != inputs or layers[-1].outputs != outputs:
        return False
    if any(before.outputs != after.inputs for before, after in itertools.pairwise(layers)):
        return False
    if not isinstance(layers[-1], Dense | GRU | LSTM):  # the other layers may write past the end of their outputs
        return False
    return all(_is_valid(layer) for layer in layers)


def _is_valid(layer: Layer) -> bool:
    if not _are_positive_integers(layer.inputs, layer.outputs):
        return False
    if isinstance(layer, Convolution):
        return _is_valid_convolution(layer)
    if isinstance(layer, Interleave):
        return _is_valid_interleave(layer)
    return True


def _is_valid_convolution(layer: Convolution) -> bool:
    if not _are_positive_integers(*layer.image, *layer.window, *layer.strides, layer.filters):
        return False
    if min(layer.result) <= 0:
        return False
    return layer.inputs == math.prod(layer.image) and layer.outputs == math.prod(layer.result)


def _is_valid_interleave(layer: Interleave) -> bool:
    if not _are_positive_integers(layer.frames, layer.depth):
        return False
    channels = layer.frames * layer.depth
    return layer.inputs == layer.outputs and layer.inputs % channels == 0


def _are_positive_integers(*sizes: object) -> bool:
    return all(isinstance(size, int) and size > 0 for size in sizes)
