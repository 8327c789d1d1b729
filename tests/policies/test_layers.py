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


def bare_policy(layers, rng, std):
    """A policy whose action is its last layer's output, and its arrays in float64."""
    observations = ObservationCodec(spaces.Box(-np.inf, np.inf, (layers[0].inputs,)))
    actions = ActionCodec(spaces.Box(-np.inf, np.inf, (layers[-1].outputs,)), ActionSettings())
    network = Network("test", tuple(layers))
    architecture = Architecture(observations, FilterSettings(enabled=False), network, actions)
    policy = Policy(architecture, rng.normal(0, std, network.size))
    return policy, network.by_layer(policy.weights.astype(float))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gru(x, state, kernel, recurrent, bias):
    x_update, x_reset, x_candidate = np.split(x @ kernel + bias[0], 3)
    h_update, h_reset, h_candidate = np.split(state[0] @ recurrent + bias[1], 3)
    update = sigmoid(x_update + h_update)
    candidate = np.tanh(x_candidate + sigmoid(x_reset + h_reset) * h_candidate)
    state[0] = update * state[0] + (1 - update) * candidate
    return state[0]


def lstm(x, state, kernel, recurrent, bias):
    input_sum, forget_sum, candidate_sum, output_sum = np.split(x @ kernel + state[0] @ recurrent + bias, 4)
    state[1] = sigmoid(forget_sum) * state[1] + sigmoid(input_sum) * np.tanh(candidate_sum)
    state[0] = sigmoid(output_sum) * np.tanh(state[1])
    return state[0]


@pytest.mark.parametrize(("kind", "reference"), [(GRU, gru), (LSTM, lstm)])
def test_stacked_recurrent_layers_match_numpy_and_forget_on_reset(kind, reference):
    rng = np.random.default_rng(0)
    widths = (3, 17, 2, 1, 16, 70, 5)  # below, at and across the width of a vector
    policy, arrays = bare_policy([kind(a, b) for a, b in pairwise(widths)], rng, 0.3)
    for _ in range(2):
        policy.reset()
        states = [np.zeros((2, width)) for width in widths[1:]]
        for observation in rng.normal(0, 3, (200, 3)).astype(np.float32):
            x = observation
            for state, layer_arrays in zip(states, arrays, strict=True):
                x = reference(x, state, *layer_arrays)
            np.testing.assert_allclose(policy.act(observation), x, atol=3e-6)


def test_convolutions_of_a_stack_match_numpy():
    def convolve(image, layer, kernel, bias=0.0):
        height, width = layer.window
        down, across = layer.strides
        rows = range(0, image.shape[0] - height + 1, down)
        columns = range(0, image.shape[1] - width + 1, across)
        patches = [[image[i : i + height, j : j + width] for j in columns] for i in rows]
        return np.tanh(np.tensordot(patches, kernel, 3) + bias)

    rng = np.random.default_rng(1)
    first = Convolution.over((14, 11, 6), (4, 3), (2, 1), 5, "tanh")
    second = Convolution.over(first.result, (1, 2), (1, 3), 19, "tanh", False)
    policy, arrays = bare_policy([Interleave(924, 924, 2, 3), first, second, Dense(second.outputs, 7)], rng, 0.2)
    for stack in rng.normal(size=(5, 2, 14, 11, 3)).astype(np.float32):
        image = np.concatenate(stack, axis=-1)
        image = convolve(image, first, *arrays[1])
        image = convolve(image, second, *arrays[2])
        kernel, bias = arrays[3]
        np.testing.assert_allclose(policy.act(stack.ravel()), image.ravel() @ kernel + bias, atol=1e-5)
