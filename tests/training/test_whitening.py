"""Whitening: what the transform does to noise, and that a run with it still repeats."""

import numpy as np
import pytest

import es_engine as es
from es_engine.training.config.parse import read_request
from es_engine.training.config.resolve import resolve_new
from es_engine.training.whitening import LayerTransform, Whitening

INPUTS = 12
UNITS = 3
RUN = {
    "env": "Pendulum-v1",
    "algorithm": "snes",
    "preset": "none",
    "policy": "mlp:4",
    "whitening": 0.5,
    "optimizer": {"population": 8, "mirrored": True},
    "rollout": {"max_steps": 20},
    "quiet": True,
}


def unfitted():
    nothing = np.zeros((INPUTS, 0), np.float32)
    transform = LayerTransform(nothing, np.zeros(0, np.float32), 1.0, np.zeros((INPUTS, UNITS), np.float32))
    return Whitening(transform, nothing.T)


def correlated_inputs(rng):
    return (rng.standard_normal((200, INPUTS)) + 3 * rng.standard_normal((200, 1))).astype(np.float32)


@pytest.mark.parametrize("seed", range(5))
def test_a_fit_damps_the_largest_direction_and_keeps_the_total_variance(seed):
    inputs = correlated_inputs(np.random.default_rng(seed))
    transform = unfitted().fitted(inputs, 3.0, np.zeros(INPUTS * UNITS)).transform
    noise = np.zeros((INPUTS, INPUTS * UNITS), np.float32)
    noise[np.arange(INPUTS), UNITS * np.arange(INPUTS)] = 1  # each weight of the first unit alone
    transform.apply(noise)
    matrix = noise[:, ::UNITS]
    assert np.square(inputs @ matrix).sum() == pytest.approx(np.square(inputs).sum(), rel=1e-4)
    before = np.linalg.svd(inputs, compute_uv=False) ** 2 / len(inputs)
    after = np.linalg.svd(inputs @ matrix, compute_uv=False) ** 2 / len(inputs)
    expected = transform.gain**2 * np.array([*before[1:], 9 / before[0]])
    np.testing.assert_allclose(after, expected, rtol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_a_new_fit_leaves_the_policy_where_it_is(seed):
    rng = np.random.default_rng(seed)
    old = unfitted().fitted(correlated_inputs(rng), 3.0, rng.standard_normal(INPUTS * UNITS))
    centre = rng.standard_normal(INPUTS * UNITS)
    new = old.fitted(5 * rng.standard_normal((200, INPUTS), np.float32), 3.0, centre)
    assert new.transform.gain != old.transform.gain
    np.testing.assert_allclose(new.transform.first_matrix(centre), old.transform.first_matrix(centre), atol=1e-4)


def test_the_weights_are_the_same_after_a_resume_on_other_workers():
    whole = es.train(**RUN, generations=25, out="whole")
    es.train(**RUN, generations=13, out="parts")
    parts = es.train(**RUN, generations=25, out="parts", workers=2)
    plain = es.train(**RUN | {"whitening": 0}, generations=25, out="plain")
    np.testing.assert_array_equal(parts.centre.weights, whole.centre.weights)
    assert not np.array_equal(plain.centre.weights, whole.centre.weights)
    sampling_steps = 16 * sum([2, 4, 7, 9, 12, 14, 17, 19])
    assert whole.latest["timesteps"] == plain.latest["timesteps"] + 2 * sampling_steps


def test_it_needs_the_filter_and_a_preset_gives_it_up_for_that():
    with pytest.raises(es.UsageError, match=r"filter\.enabled is false"):
        es.train(**RUN, filter={"enabled": False})
    request = read_request("Humanoid-v5", {"filter": {"enabled": False}})
    assert resolve_new(request).settings.whitening == 0


def test_mirrored_snes_draws_pairs_and_converges():
    optimizer = es.SNES(np.ones(5), sigma=0.5, mirrored=True)
    candidates = np.asarray(optimizer.ask())
    np.testing.assert_allclose(candidates[0::2] + candidates[1::2], 2.0)
    result = es.minimize(lambda x: x @ x, np.ones(5), algorithm="snes", mirrored=True, target=1e-10)
    assert result.fun <= 1e-10
