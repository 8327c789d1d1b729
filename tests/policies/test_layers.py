"""The recurrent and convolution kernels against a few lines of NumPy."""

from itertools import pairwise

import numpy as np
import pytest
from gymnasium import spaces

from es_engine.policies.actions import ActionCodec, ActionSettings
from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import FilterSettings
from es_engine.policies.networks import Network
from es_engine.policies.observations import ObservationCodec
from es_engine.policies.policy import Policy
from es_native.layers import GRU, LSTM, Convolution, Dense, Interleave


def bare(layers, rng, spread):
    """A policy whose action is its last layer's output, and its arrays in float64."""
    inputs, outputs = (spaces.Box(-np.inf, np.inf, (size,)) for size in (layers[0].inputs, layers[-1].outputs))
    network = Network("test", tuple(layers))
    codecs = ObservationCodec(inputs), ActionCodec(outputs, ActionSettings())
    policy = Policy(
        Architecture(codecs[0], FilterSettings(False), network, codecs[1]), rng.normal(0, spread, network.size)
    )
    return policy, network.by_layer(policy.weights.astype(float))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gru(x, state, kernel, recurrent, bias):
    (xz, xr, xh), (hz, hr, hh) = np.split(x @ kernel + bias[0], 3), np.split(state[0] @ recurrent + bias[1], 3)
    state[0] = sigmoid(xz + hz) * state[0] + (1 - sigmoid(xz + hz)) * np.tanh(xh + sigmoid(xr + hr) * hh)
    return state[0]


def lstm(x, state, kernel, recurrent, bias):
    i, f, c, o = np.split(x @ kernel + state[0] @ recurrent + bias, 4)
    state[1] = sigmoid(f) * state[1] + sigmoid(i) * np.tanh(c)
    state[0] = sigmoid(o) * np.tanh(state[1])
    return state[0]


@pytest.mark.parametrize(("kind", "reference"), [(GRU, gru), (LSTM, lstm)])
def test_stacked_recurrent_layers_match_numpy_and_forget_on_reset(kind, reference):
    rng, widths = np.random.default_rng(0), (3, 17, 2, 1, 16, 70, 5)  # below, at and across the width of a vector
    policy, arrays = bare([kind(a, b) for a, b in pairwise(widths)], rng, 0.3)
    for _ in range(2):
        policy.reset()
        states = [np.zeros((2, width)) for width in widths[1:]]
        for observation in rng.normal(0, 3, (200, 3)).astype(np.float32):
            x = observation
            for state, own in zip(states, arrays, strict=True):
                x = reference(x, state, *own)
            np.testing.assert_allclose(policy.act(observation), x, atol=3e-6)


def test_convolutions_of_a_stack_match_numpy():
    def convolve(image, layer, kernel, bias=0.0):
        (height, width), (down, across) = layer.window, layer.strides
        rows, columns = range(0, len(image) - height + 1, down), range(0, image.shape[1] - width + 1, across)
        patches = [[image[i : i + height, j : j + width] for j in columns] for i in rows]
        return np.tanh(np.tensordot(patches, kernel, 3) + bias)

    rng = np.random.default_rng(1)
    first = Convolution.over((14, 11, 6), (4, 3), (2, 1), 5, "tanh")
    second = Convolution.over(first.result, (1, 2), (1, 3), 19, "tanh", False)
    policy, arrays = bare([Interleave(924, 924, 2, 3), first, second, Dense(second.outputs, 7)], rng, 0.2)
    for stack in rng.normal(size=(5, 2, 14, 11, 3)).astype(np.float32):
        image = convolve(convolve(np.concatenate(stack, axis=-1), first, *arrays[1]), second, *arrays[2])
        np.testing.assert_allclose(policy.act(stack.ravel()), image.ravel() @ arrays[3][0] + arrays[3][1], atol=1e-5)
