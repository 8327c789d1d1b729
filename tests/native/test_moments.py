"""The observation filter's kernels against NumPy."""

import numpy as np
import pytest

from es_native.acting import BEGIN, FINISH, NORMALIZE, stepper
from es_native.kernel_spec import Component, KernelSpec, Rounding
from es_native.moments import merge_moments

ACTION = Component(
    options=0, tanh=False, offset=0.0, scale=1.0, low=-1.0, high=1.0, rounding=Rounding.NONE, noisy=False
)
SPEC = KernelSpec(inputs=11, layers=(), components=(ACTION,), moments=True)


def episode_moments(observations):
    lanes = SPEC.allocate(1)
    for step, observation in enumerate(observations):
        lanes["observation"] = observation
        stages = BEGIN | NORMALIZE if step == 0 else NORMALIZE
        assert stepper(SPEC)(lanes.ctypes.data, 1, stages) is not None
    stepper(SPEC)(lanes.ctypes.data, 1, FINISH)
    return lanes["moments"][0].copy()


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 1e9), (1e-200, 0), (1e200, 0), (1e307, 0), (1e-30, 1e-24)])
def test_merged_moments_are_accurate_at_any_scale(scale, offset):
    rng = np.random.default_rng(1)
    episodes = [rng.standard_normal((length, 11)) * scale + offset for length in (1, 7, 200, 2, 50)]
    total = np.zeros(23)
    for generation in (episodes[:2], episodes[2:]):
        merge_moments(total, np.array([episode_moments(episode) for episode in generation]))
    standard = (np.concatenate(episodes) - offset) / scale
    assert total[0] == 260
    np.testing.assert_allclose((total[1:12] - offset) / scale, standard.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(total[12:] / scale, standard.std(axis=0), rtol=1e-6)


def test_a_constant_input_has_a_std_of_zero():
    total = np.zeros(23)
    merge_moments(total, np.array([episode_moments(np.full((length, 11), 0.1)) for length in (3, 9)]))
    assert (total[1:12] == 0.1).all()
    assert (total[12:] == 0).all()


def test_the_filter_normalises_and_clips():
    rng = np.random.default_rng(2)
    lanes = SPEC.allocate(1)
    for name in ("observation", "mean", "gain"):
        lanes[name] = rng.standard_normal(11) * 3
    lanes["clip"] = 5
    stepper(SPEC)(lanes.ctypes.data, 1, BEGIN | NORMALIZE)
    expected = ((lanes["observation"] - lanes["mean"]) * lanes["gain"]).clip(-5, 5)
    np.testing.assert_array_equal(lanes["inputs"], expected.astype(np.float32))
