import itertools

import numpy as np
import pytest

from es_native.acting import BEGIN, FORWARD, stepper
from es_native.kernel_spec import Component, KernelSpec, Rounding
from es_native.layers import Dense

ACTIVATIONS = {"linear": lambda x: x, "tanh": np.tanh, "relu": lambda x: np.maximum(x, 0)}
ACTIVATIONS["sigmoid"] = lambda x: 1 / (1 + np.exp(-x))


def network(layers, lanes=1):
    free = Component(0, False, 0.0, 1.0, -1e30, 1e30, Rounding.NONE, False)
    kernel_spec = KernelSpec(layers[0].inputs, tuple(layers), (free,) * layers[-1].outputs, False)
    memory = kernel_spec.allocate(lanes)
    return memory, lambda: stepper(kernel_spec)(memory.ctypes.data, lanes, BEGIN | FORWARD)


def reference(layers, weights, x):
    for layer in layers:
        matrix, bias, weights = np.split(weights.astype(float), [layer.inputs * layer.outputs, layer.size])
        x = ACTIVATIONS[layer.activation](x @ matrix.reshape(layer.inputs, -1) + (bias if layer.bias else 0))
    return x


@pytest.mark.parametrize("seed", range(4))
def test_layers_of_awkward_widths_match_numpy(seed):
    rng = np.random.default_rng(seed)
    widths = rng.permutation([1, 2, 3, 6, 8, 15, 16, 17, 33, 64, 100, 300]).tolist()[:8]
    layers = [
        Dense(inputs, outputs, str(rng.choice(list(ACTIVATIONS))), bool(rng.integers(2)))
        for inputs, outputs in itertools.pairwise(widths)
    ]
    lanes, think = network(layers, 3)
    scales = np.concatenate([np.full(layer.size, layer.inputs**-0.5) for layer in layers])
    lanes["weights"] = rng.standard_normal(lanes["weights"].shape) * scales
    lanes["inputs"] = rng.standard_normal(lanes["inputs"].shape)
    think()
    for lane in lanes:
        np.testing.assert_allclose(lane["outputs"], reference(layers, lane["weights"], lane["inputs"]), atol=1e-5)


def test_tanh_is_within_a_millionth():
    lanes, think = network([Dense(1, 16, "tanh", False)], 20_000)
    x = np.linspace(-12, 12, lanes["weights"].size, dtype=np.float32)
    x[:4] = -3e38, 3e38, 0, 1e-30
    lanes["weights"], lanes["inputs"] = x.reshape(-1, 16), 1
    think()
    assert np.abs(lanes["outputs"].ravel() - np.tanh(x.astype(float))).max() < 1e-6
