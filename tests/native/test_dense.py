"""Dense layers against NumPy."""

import itertools

import numpy as np
import pytest

from es_native.acting import BEGIN, FORWARD, stepper
from es_native.kernel_spec import Component, KernelSpec, Rounding
from es_native.layers import Dense

ACTIVATIONS = {
    "linear": lambda x: x,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
PLAIN_OUTPUT = Component(
    options=0, tanh=False, offset=0.0, scale=1.0, low=-1e30, high=1e30, rounding=Rounding.NONE, noisy=False
)


def network(layers, lane_count):
    """The lanes of a network, and a function that runs its forward pass on them."""
    components = (PLAIN_OUTPUT,) * layers[-1].outputs
    spec = KernelSpec(layers[0].inputs, tuple(layers), components, moments=False)
    lanes = spec.allocate(lane_count)
    return lanes, lambda: stepper(spec)(lanes.ctypes.data, lane_count, BEGIN | FORWARD)


def reference(layers, weights, x):
    for layer in layers:
        matrix, bias, weights = np.split(weights.astype(float), [layer.inputs * layer.outputs, layer.size])
        x = x @ matrix.reshape(layer.inputs, -1)
        if layer.bias:
            x = x + bias
        x = ACTIVATIONS[layer.activation](x)
    return x


@pytest.mark.parametrize("seed", range(4))
def test_layers_of_awkward_widths_match_numpy(seed):
    rng = np.random.default_rng(seed)
    widths = rng.permutation([1, 2, 3, 6, 8, 15, 16, 17, 33, 64, 100, 300]).tolist()[:8]
    layers = [
        Dense(inputs, outputs, str(rng.choice(list(ACTIVATIONS))), bool(rng.integers(2)))
        for inputs, outputs in itertools.pairwise(widths)
    ]
    lanes, forward = network(layers, 3)
    scales = np.concatenate([np.full(layer.size, layer.inputs**-0.5) for layer in layers])
    lanes["weights"] = rng.standard_normal(lanes["weights"].shape) * scales
    lanes["inputs"] = rng.standard_normal(lanes["inputs"].shape)
    forward()
    for lane in lanes:
        np.testing.assert_allclose(lane["outputs"], reference(layers, lane["weights"], lane["inputs"]), atol=1e-5)


def test_tanh_is_within_a_millionth():
    lanes, forward = network([Dense(1, 16, "tanh", False)], 20_000)
    x = np.linspace(-12, 12, lanes["weights"].size, dtype=np.float32)
    x[:4] = -3e38, 3e38, 0, 1e-30
    lanes["weights"] = x.reshape(-1, 16)
    lanes["inputs"] = 1
    forward()
    assert np.abs(lanes["outputs"].ravel() - np.tanh(x.astype(float))).max() < 1e-6
