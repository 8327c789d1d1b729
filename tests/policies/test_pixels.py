"""The cnn policy, and Atari."""

import dataclasses

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import es_engine as es
from es_engine.policies.networks import NetworkSettings
from es_engine.policies.pixels import pixel_network


class Spot(gymnasium.Env):
    """Rewards the action that names the half of a grey picture in which one pixel is brighter."""

    observation_space = spaces.Box(0, 255, (6, 6, 1), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._picture(), {}

    def step(self, action):
        reward = float(action == self.half)
        return self._picture(), reward, False, False, {}

    def _picture(self):
        picture = np.full((6, 6, 1), 100, np.uint8)
        row, column = self.np_random.integers(6, size=2)
        picture[row, column] = 140
        self.half = column // 3
        return picture


def test_cnn_learns_from_pixels():
    run = es.train(Spot, policy="cnn", generations=25, population=32, rollout={"max_steps": 20}, quiet=True)
    assert run.eval_return > 18  # chance is 10
    assert len(np.unique(run.policy.architecture.network.reference, axis=0)) > 30


def test_virtual_batch_normalisation_matches_numpy():
    rng = np.random.default_rng(0)
    batch = rng.integers(256, size=(9, 2, 20, 24), dtype=np.uint8)
    network = pixel_network(spaces.Box(0, 255, (2, 20, 24), np.uint8), 3, NetworkSettings("relu"))
    network = dataclasses.replace(network, reference=batch.reshape(9, -1))
    weights = rng.normal(0, 0.2, network.size).astype(np.float32)

    def forward(vector, x, gains):
        """A layer whose gain is None is not normalised. The first layer only interleaves, as `images` has done."""
        for layer, arrays, gain in zip(network.layers[1:], network.by_layer(vector)[1:], gains, strict=True):
            kernel, bias = arrays
            if kernel.ndim == 4:
                windows = np.lib.stride_tricks.sliding_window_view(x, layer.window, (1, 2))
                down, across = layer.strides
                x = np.einsum("nyxcij,ijcf->nyxf", windows[:, ::down, ::across], kernel)
            else:
                x = x.reshape(len(x), -1) @ kernel
            if gain is not None:
                axes = tuple(range(x.ndim - 1))
                x = (1 + gain) * (x - x.mean(axes)) / np.sqrt(x.var(axes) + 1e-3)
            x = x + bias
            if layer is not network.layers[-1]:
                x = np.maximum(x, 0)
        return x

    images = batch.transpose(0, 2, 3, 1).astype(float)
    hidden_gains = np.split(weights[-(16 + 32 + 256) :], [16, 16 + 32])
    expected = forward(weights, images / 255, [*hidden_gains, None])
    folded = forward(network.complete(weights), images, [None] * 4)
    np.testing.assert_allclose(folded, expected, atol=2e-4)


def test_the_cnn_does_not_depend_on_the_code_of_the_exports(cli):
    modules = cli("python", "-c", "import sys, es_engine.policies.pixels; print(*sys.modules)").stdout.split()
    assert "es_engine.policies.batch_norm" in modules
    assert "es_engine.policies.export" not in modules


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "CartPole-v1", "policy": "cnn"}, "needs an image"),
        ({"env": Spot, "policy": "cnn:32"}, "has no layer widths"),
        ({"env": Spot, "policy": "cnn", "filter": {"enabled": True}}, "takes no filter"),
        ({"env": Spot, "policy": "cnn", "network": {"reference_batch": 1}}, "at least 2"),
    ],
)
def test_bad_pixel_settings_are_refused(settings, message):
    with pytest.raises(es.UsageError, match=message):
        es.train(**settings)


@pytest.mark.parametrize(
    ("settings", "shape"),
    [("network.reference_batch=4", (4, 84, 84)), ("env_args.obs_type=ram", (128,))],
    ids=["pixels", "ram"],
)
@pytest.mark.slow
def test_atari_under_mpirun_is_the_run_of_one_rank(cli, outcome, settings, shape):
    flags = ["--population", 4, "--generations", 1, "--eval-every", 0, "--set", "rollout.max_steps=60"]
    cli("es-train", "ALE/Asterix-v5", *flags, "--set", settings, "--out", "two", ranks=2)
    run = es.train("two/config.toml", out="one", quiet=True)
    assert run.policy.observation_space.shape == shape
    assert run.metrics[0]["return_max"] > 0
    assert outcome("one") == outcome("two")
