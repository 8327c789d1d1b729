"""The observation filter in any unit, with rounding noise, and with absurd or rare values."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from hypothesis import given, settings
from hypothesis import strategies as st

import es_engine as es
from es_engine.policies.filter import FilterSettings, ObservationFilter

PLAIN = FilterSettings(robust=False)
STEPS = 50


class Rescaled(gymnasium.ObservationWrapper):
    """CartPole in other units. In the episodes whose seed `glitch` divides, the pole's angle is once absurd."""

    def __init__(self, scale=1.0, offset=0.0, dtype="float64", glitch=0):
        super().__init__(gymnasium.make("CartPole-v1", max_episode_steps=200))
        self.observation_space = Box(-np.inf, np.inf, (4,), np.dtype(dtype).type)
        self.scale = np.array(scale)
        self.offset = offset
        self.glitch = glitch

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed, options=options)
        if self.glitch and seed % self.glitch == 0:
            observation[2] = 1e30
        return observation, info

    def observation(self, observation):
        return (observation.astype(float) * self.scale + self.offset).astype(self.observation_space.dtype)


def train(out="run", generations=12, filter=(), workers=None, **env_args):
    options = {"population": 16, "top": 4, "sigma": 0.1, "learning_rate": 0.1}
    return es.train(
        Rescaled,
        env_args=env_args,
        algorithm="ars",
        policy="linear",
        optimizer=options,
        network={"bias": False},
        filter=dict(filter),
        generations=generations,
        eval_every=0,
        workers=workers,
        out=out,
        quiet=True,
    )


def generations(count=6, episodes=16):
    """Observations of two standard normal inputs, by generation, episode and step."""
    return np.random.default_rng(0).standard_normal((count, episodes, STEPS, 2))


def fed(data, settings=None):
    """The filter after each generation."""
    filters = [ObservationFilter.empty(settings or FilterSettings(), data.shape[-1])]
    for episodes in data:
        size = np.maximum(np.abs(episodes).max(axis=1), 1e-300)  # so that no square overflows
        stds = (episodes / size[:, None]).std(axis=1) * size
        rows = np.column_stack([np.full(len(episodes), STEPS), episodes.mean(axis=1), stds])
        filters.append(filters[-1].merged(rows))
    return filters[1:]


@pytest.mark.parametrize(
    "units",
    [
        {"scale": 1e-20, "dtype": "float32"},
        {"scale": [1e30, 1e-9, 1e-20, 1e12]},
        {"scale": 1e-3, "offset": 1e9},
        {"offset": 1e3, "dtype": "float32"},
        {"glitch": 40},
    ],
    ids=str,
)
def test_cartpole_is_learnt_in_any_unit_and_the_saved_policy_balances_it(units):
    assert train(**units).metrics[-1]["return_mean"] > 150
    policy = es.load_policy("run")
    env = Rescaled(**units)
    observation, _ = env.reset(seed=1)
    for _ in range(150):
        observation, _, terminated, _, _ = env.step(policy.act(observation))
        assert not terminated


def test_the_largest_units_need_no_clipping():
    assert train(scale=1e30, dtype="float32", filter={"clip": np.inf}).metrics[-1]["return_mean"] > 150


def test_a_cutoff_is_in_the_inputs_own_unit():
    run = train(generations=1, scale=[1e-9, 1e-9, 1, 1], filter={"cutoff": 1e-7})
    assert (run.centre.filter.gain > 0).tolist() == [False, False, True, True]


def test_absurd_values_are_left_out_in_the_same_way_on_workers(outcome):
    alone = train("alone", generations=4, glitch=10)
    train("workers", generations=4, glitch=10, workers=2)
    assert outcome("alone") == outcome("workers")
    assert alone.centre.filter.std.max() < 10


def test_rounding_noise_is_judged_by_the_type_of_each_input():
    space = Dict(coarse=Box(-np.inf, np.inf, (2,), np.float32), fine=Box(-np.inf, np.inf, (3,), np.float64))
    empty = es.Policy.new(space, Box(-1, 1, (1,)), "linear").filter
    means = np.array([1e6, 1e6, 1e6, 1e6, 0])
    stds = np.array([0.03, 1, 1e-10, 1e-6, 0])
    gain = empty.merged(np.array([[100, *means, *stds]])).gain
    np.testing.assert_allclose(gain, [0, 1, 0, 1e6, 0])


@given(
    generation=st.integers(0, 4),
    episodes=st.sampled_from([1, 2, 5, 16]),
    faulty=st.sampled_from([1, 2, 3, 16]),
    size=st.sampled_from([1e12, -1e30, 1e100]),
    unit=st.sampled_from([1e-20, 1.0, 1e200]),
)
@settings(derandomize=True, deadline=None)
def test_the_generation_after_an_absurd_value_at_the_latest_repairs_it(generation, episodes, faulty, size, unit):
    data = generations(episodes=episodes)
    data[generation, :faulty, 7, 0] = size
    filters = fed(data * unit)
    for each in filters[generation + 1 :]:
        assert 0.7 < each.std[0] / unit < 1.3
        assert abs(each.mean[0] / unit) < 0.4
    assert filters[-1].std[1] == fed(data * unit, PLAIN)[-1].std[1]


@pytest.mark.parametrize("generation", [0, 3])
@pytest.mark.parametrize(("faulty", "size"), [(1, 1e6), (2, 1e6), (6, 1e30)])
def test_an_absurd_value_in_a_few_episodes_never_enters(generation, faulty, size):
    data = generations()
    data[generation, :faulty, 7, 0] = size
    assert all(0.8 < each.std[0] < 1.2 for each in fed(data))


def test_an_absurd_value_in_a_constant_input_is_forgotten_once_it_varies():
    data = generations()
    data[:3, :, :, 0] = 0
    data[1, 0, 7, 0] = 1e30
    assert 0.8 < fed(data)[3].std[0] < 1.2


def sparse_flag(data):
    data[:] = 0
    data[[1, 4], 3, 7] = 1


def graze_and_blow(data):
    data[:] = 0
    data[0, 3, 7] = 1e-2
    data[2, 5, 7] = 1e3
    data[4, 5, 7] = 1e-2


def rare_force_on_a_signal(data):
    data[::2, 3, 7] = 1e4


def repeated_force_on_rounding_noise(data):
    data *= 1e-17
    data[:, :3, 7] = 100


def late_start(data):
    data[:3] *= 1e-12


def one_goal_for_each_generation(data):
    data *= 1e-12
    data += np.arange(1, 7)[:, None, None]


@pytest.mark.parametrize(
    "change",
    [
        sparse_flag,
        graze_and_blow,
        rare_force_on_a_signal,
        repeated_force_on_rounding_noise,
        late_start,
        one_goal_for_each_generation,
    ],
)
def test_real_values_count_in_full(change):
    data = generations()
    change(data[..., 0])
    for robust, plain in zip(fed(data), fed(data, PLAIN), strict=True):
        assert robust.moments.tolist() == plain.moments.tolist()
    assert robust.gain[0] > 0


def test_the_sampler_measures_small_units_and_leaves_out_absurd_values():
    with es.Sampler(Rescaled, "linear", steps=400, env_args={"scale": 1e-20, "glitch": 15}) as sampler:
        batches = [sampler.sample() for _ in range(3)]
        sampler.merge_filter()
        observations = es.Batch.concatenate(batches)["observation"]
        inputs = sampler.policy.filter.apply(observations[observations[:, 2] < 1])
    assert len(inputs) < len(observations)
    np.testing.assert_allclose(inputs.std(axis=0), 1, atol=0.1)
