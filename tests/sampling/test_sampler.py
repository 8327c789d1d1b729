"""`es.Sampler` in one process."""

import math
import re
import runpy

import gymnasium
import numpy as np
import pytest

import es_engine as es
from es_engine import tensorflow_loader
from es_engine.references import load_module

DISCRETE_POLICY = es.Policy.new(gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2))


def test_a_fixed_size_carries_episodes_on(make_sampler):
    sampler = make_sampler(steps=15)
    first = sampler.sample()
    assert first["step"].tolist() == [*range(10), *range(5)]
    assert sampler.metrics()["returns"] == [55]
    second = sampler.sample()
    assert second["step"].tolist() == second["observation"][:, 0].tolist() == [*range(5, 10), *range(10)]
    assert sampler.metrics()["returns"] == [55, 55]
    both = es.Batch.concatenate([first, second])
    assert both["episode_id"].tolist() == [0] * 10 + [1] * 10 + [2] * 10
    assert [len(unroll) for unroll in both.unrolls()] == [10, 5, 5, 10]
    assert np.flatnonzero(both["terminated"]).tolist() == [9, 19, 29]
    assert not both["truncated"].any()
    np.testing.assert_allclose(both["next_observation"] - both["observation"], np.c_[np.ones(30), both["action"]])
    assert (both["reward"] == both["step"] + 1).all()


def test_whole_episodes_give_at_least_the_steps(make_sampler):
    assert len(make_sampler(steps=15, whole_episodes=True).sample()) == 20
    batch = make_sampler(steps=30, envs=2, whole_episodes=True, env_args={"truncates": True}).sample()
    assert len(batch) == 40
    assert batch["truncated"].sum() == 4
    assert batch["terminated"].sum() == 0
    assert len(set(batch["episode_id"])) == len(set(batch["unroll_id"])) == 4
    assert len(set(batch["observation"][batch["step"] == 0, 1])) == 4


def test_the_size_of_a_batch_changes_no_step_of_a_recurrent_policy(make_sampler, columns):
    small = make_sampler(policy="gru:3", steps=3)
    large = make_sampler(policy="gru:3", steps=24)
    small.policy.weights = large.policy.weights = np.random.default_rng(0).normal(0, 0.3, len(small.policy.weights))
    pieces = columns(es.Batch.concatenate([small.sample() for _ in range(8)]))
    whole = columns(large.sample())
    assert pieces.pop("unroll_id") != whole.pop("unroll_id")
    assert pieces == whole


def test_wrappers_go_around_the_environment(make_sampler):
    wrappers = [{"name": "ClipReward", "max_reward": 2}, {"name": "FrameStackObservation", "stack_size": 3}]
    batch = make_sampler(steps=4, wrappers=wrappers).sample()
    assert batch["reward"].tolist() == [1, 2, 2, 2]
    assert batch["observation"].shape == (4, 3, 2)


def test_the_network_settings_build_the_policy(make_sampler):
    sampler = make_sampler(policy="mlp:1", steps=3, explore=False, network={"activation": "relu", "bias": False})
    sampler.policy.weights = [0, -1, 1]  # The hidden unit gets minus the position, which is above 0.
    assert sampler.sample()["action"][:, 0].tolist() == [0, 0, 0]


def test_each_policy_may_have_its_own_network(make_sampler):
    mixed = make_sampler("Race", {"hare": "linear", "tortoise": "mlp:2"}, seed=3).policy
    for name, network in [("hare", "linear"), ("tortoise", "mlp:2")]:
        assert mixed[name].weights.tolist() == make_sampler("Race", network, seed=3).policy[name].weights.tolist()


def with_pictures():
    pictures = gymnasium.spaces.Box(0, 255, (40, 40), np.uint8)
    return gymnasium.wrappers.TransformObservation(
        gymnasium.make("CartPole-v1"), lambda state: np.full((40, 40), 128 + 20 * state[3], np.uint8), pictures
    )


def keras_model():
    keras = tensorflow_loader.keras()
    return keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])


@pytest.mark.parametrize(
    ("env", "policy", "network"),
    [
        (with_pictures, "cnn", {"reference_batch": 2}),
        (with_pictures, "cnn", {"reference_batch": 2, "activation": "tanh"}),
        ("CartPole-v1", f"keras:{__file__}:keras_model", {}),
    ],
    ids=["cnn", "cnn with tanh", "keras"],
)
def test_a_network_by_name_is_the_one_that_a_run_has(env, policy, network):
    run = es.train(env, policy=policy, network=network, generations=1, population=2, eval_every=0, quiet=True)
    with es.Sampler(env, policy, steps=3, network=network) as sampler:
        assert sampler.sample()["observation"].shape == (3, *run.policy.observation_space.shape)
        assert sampler.policy.architecture.kernel_spec == run.policy.architecture.kernel_spec


def test_without_exploration_the_actions_are_the_policys(make_sampler):
    sampler = make_sampler(policy="gru:3", steps=10, explore=False, deviation=0)
    sampler.policy.weights = np.random.default_rng(0).normal(0, 0.3, len(sampler.policy.weights))
    sampler.sample()
    sampler.policy.act(np.zeros(2))
    sampler.merge_filter()
    batch = sampler.sample()
    sampler.policy.reset()
    assert [sampler.policy.act(row).tolist() for row in batch["observation"]] == batch["action"].tolist()
    assert not batch["log_probability"].any()


def test_a_hard_horizon_resets_and_a_soft_one_does_not(make_sampler):
    hard = make_sampler(steps=12, horizon=4).sample()
    assert hard["observation"][:, 0].tolist() == [0, 1, 2, 3] * 3
    assert np.flatnonzero(hard["truncated"]).tolist() == [3, 7, 11]
    assert not hard["terminated"].any()
    for whole, steps in [(False, 6), (True, 4)]:
        sampler = make_sampler(steps=steps, horizon=4, soft_horizon=True, whole_episodes=whole)
        soft = es.Batch.concatenate([sampler.sample() for _ in range(3)])[:12]
        assert soft["observation"][:, 0].tolist() == [*range(10), 0, 1]
        assert soft["step"].tolist() == [0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 0, 1]
        assert soft["episode_id"].tolist() == [0] * 4 + [1] * 4 + [2] * 2 + [3] * 2
        assert np.flatnonzero(soft["terminated"] | soft["truncated"]).tolist() == [9]
        assert sampler.metrics()["returns"][:3] == [10, 26, 19]


def test_log_probabilities_are_those_of_the_draws(make_sampler):
    sampler = make_sampler(steps=4000, deviation=0.25)
    sampler.policy.weights = [0, 0, 0.9]
    batch = sampler.sample()
    draws = batch["draw"][:, 0]
    assert (draws.mean(), draws.std()) == pytest.approx((0.9, 0.25), abs=0.015)
    density = np.exp(-0.5 * ((draws - 0.9) / 0.25) ** 2) / (0.25 * math.sqrt(math.tau))
    np.testing.assert_allclose(np.exp(batch["log_probability"]), density, rtol=1e-4)
    assert (batch["action"][:, 0] == draws.clip(-1, 1)).all()

    sampler = make_sampler("Race", steps=3000)
    chances = np.array([0.1, 0.3, 0.6])
    sampler.policy["tortoise"].weights = [0] * 6 + [*np.log(chances) + 5]
    batch = sampler.sample()["tortoise"]
    np.testing.assert_allclose(np.bincount(batch["action"] - 1) / 3000, chances, atol=0.025)
    np.testing.assert_allclose(np.exp(batch["log_probability"]), chances[batch["action"] - 1], rtol=1e-5)


def test_clipping_and_the_reward_filter_leave_the_returns_alone(make_sampler):
    clipped = np.minimum(np.arange(1, 11), 3)
    sampler = make_sampler(steps=10, reward_clip=3)
    assert sampler.sample()["reward"].tolist() == clipped.tolist()
    assert sampler.metrics()["return_mean"] == 55
    sampler = make_sampler(steps=5, reward_clip=(0, 3), reward_filter=True)
    np.testing.assert_allclose(sampler.sample()["reward"], clipped[:5] / np.sqrt(np.mean(clipped[:5] ** 2)))
    assert sampler.metrics()["return_mean"] is None
    np.testing.assert_allclose(sampler.sample()["reward"], clipped[5:] / np.sqrt(np.mean(clipped**2)))
    assert sampler.metrics(flush=False)["returns"] == sampler.metrics()["returns"] == [55]
    assert sampler.metrics()["episodes"] == 0


def test_each_observation_reaches_the_filter_once(make_sampler):
    sampler = make_sampler(steps=14, envs=2)
    sampler.sample()
    assert sampler.filter_samples().count == sampler.filter_samples(flush=True).count == 14
    seen = es.Batch.concatenate([sampler.sample(), sampler.sample()])["observation"]
    assert sampler.filter_samples().count == 28
    assert sampler.policy.filter.count == 0
    sampler.merge_filter()
    sampler.merge_filter()
    assert sampler.filter_samples().count == 0
    assert sampler.policy.filter.count == 28
    np.testing.assert_allclose([sampler.policy.filter.mean, sampler.policy.filter.std], [seen.mean(0), seen.std(0)])


def test_agents_finish_early_and_each_policy_gets_a_batch(make_sampler):
    sampler = make_sampler("Race", steps=7)
    batches = sampler.sample()
    hares = batches["hare"]
    tortoise = batches["tortoise"]
    assert hares["agent_index"].tolist() == hares["observation"][:, 1].tolist() == [0, 0, 1, 1, 1, 0, 0, 1, 1]
    assert np.flatnonzero(hares["terminated"]).tolist() == [1, 4, 6]
    assert (hares["reward"] == 10 ** hares["agent_index"]).all()
    assert tortoise["step"].tolist() == [0, 1, 2, 3, 4, 0, 1]
    assert tortoise["truncated"].sum() == 1
    assert len({*hares["unroll_id"], *tortoise["unroll_id"]}) == 6
    metrics = sampler.metrics()
    assert metrics["returns"] == [532]
    assert metrics["return_mean/hare"] == 32
    assert sampler.sample()["hare"]["step"].tolist()[:3] == [2, 0, 1]
    assert {name: each.count for name, each in sampler.filter_samples().items()} == {"hare": 15, "tortoise": 14}

    mapping = {"hare_0": "a", "hare_1": "b", "*": "c"}
    sampler = make_sampler("Race", steps=2, agents=mapping, postprocess={"a": es.Batch.with_returns})
    sampler.sample()
    late = sampler.sample()
    assert {name: len(batch) for name, batch in late.items()} == {"a": 0, "b": 1, "c": 2}
    assert late["a"]["observation"].shape == (0, 2)


def test_a_hook_adds_columns_and_trajectories(make_sampler):
    def with_a_mirror_image(unroll):
        unroll["mirrored"] = np.zeros(len(unroll), bool)
        image = es.Batch(unroll, mirrored=~unroll["mirrored"], reward=-unroll["reward"])
        return [unroll.with_returns(1.0), image.with_returns(1.0)]

    sampler = make_sampler(steps=13, postprocess=with_a_mirror_image)
    batch = sampler.sample()
    assert batch["discounted_return"][batch["step"] == 0].tolist() == [55, -55, 6, -6]
    assert batch["mirrored"].sum() == 13
    assert sampler.metrics()["episodes"] == 1


def test_a_hook_that_fails_loses_and_counts_nothing(make_sampler, columns):
    def spoil(unroll):
        unroll["observation"][:] = 0
        raise KeyError("oops")

    sampler = make_sampler(steps=15, reward_filter=True)
    plain = make_sampler(steps=15, reward_filter=True)
    for _ in range(2):
        sampler.postprocess = spoil
        with pytest.raises(KeyError, match="oops"):
            sampler.sample()
        assert sampler.filter_samples().count == plain.filter_samples().count
        sampler.postprocess = None
        assert columns(sampler.sample()) == columns(plain.sample())
    assert sampler.metrics()["returns"] == [55] * 3
    assert sampler.filter_samples().count == 30


@pytest.mark.parametrize(
    ("env", "part", "wrong", "at", "message"),
    [
        ("Counter", 0, 0.5, 2, r"observation has shape \(\); its space has shape \(2,\)"),
        ("Counter", 0, 0.5, 10, r"observation has shape \(\)"),
        ("Counter", 0, np.zeros(3), 2, r"observation has shape \(3,\)"),
        ("Race", 0, {"hare_0": 0.5}, 2, r"observation has shape \(\)"),
        ("Race", 1, {"team": 1.0}, 2, "rewards as a dict by agent"),
    ],
)
def test_a_step_that_returns_the_wrong_thing_is_named(env, part, wrong, at, message, counting):
    class Wrong(getattr(load_module(counting), env)):
        calls = 0

        def step(self, action):
            self.calls += 1
            result = list(super().step(action))
            if self.calls == at:
                result[part] = wrong
            return result

    with es.Sampler(Wrong, "linear", steps=10) as sampler, pytest.raises(es.EngineError, match=message):
        sampler.sample()


def test_weights_that_are_not_finite_are_refused(make_sampler):
    sampler = make_sampler("Race", steps=2)
    sampler.policy["hare"].weights = [0, 0, np.nan]
    with pytest.raises(es.UsageError, match="weights of the policy hare hold NaN"):
        sampler.sample()


def test_the_background_gives_the_same_batches_and_then_the_error(make_sampler, columns):
    ahead = make_sampler(steps=8, background=2, env_args={"breaks_at": 20})
    plain = make_sampler(steps=8)
    for _ in range(2):
        assert columns(ahead.sample()) == columns(plain.sample())
        assert ahead.metrics() == plain.metrics()
    for _ in range(2):
        with pytest.raises(es.EngineError, match="the counter broke"):
            ahead.sample()


def test_sampling_goes_on_after_an_error(make_sampler):
    sampler = make_sampler(steps=4, env_args={"breaks_at": 6})
    sampler.sample()
    with pytest.raises(es.EngineError, match="the counter broke"):
        sampler.sample()
    batch = sampler.sample()
    assert batch["observation"][:, 0].tolist() == [0, 1, 2, 3]
    assert set(batch["episode_id"]) == {1}


def test_failed_episodes_leave_no_transitions(make_sampler):
    sampler = make_sampler(steps=100, env_args={"nan_fraction": 0.5})
    batch = sampler.sample()
    metrics = sampler.metrics()
    assert len(batch) == 100
    assert batch["reward"].sum() == 550
    assert sampler.filter_samples().count == 100
    assert metrics["failed_episodes"] == metrics["episodes"] - 10 > 0
    with pytest.raises(es.EngineError, match="a reward was NaN"):
        make_sampler(env_args={"nan_fraction": 1.0}).sample()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"steps": 15, "envs": 2}, "2 environments cannot share 15 steps evenly; use 14 or 16"),
        ({"steps": 0}, "steps must be"),
        ({"soft_horizon": True}, "needs a horizon"),
        ({"whole_episodes": "false"}, "whole_episodes must be True or False"),
        ({"explore": "no"}, "explore must be True or False"),
        ({"env_args": "length=3"}, "env_args must be a dict"),
        ({"agents": "shared"}, "agents must be a dict"),
        ({"deviation": 0}, "deviation must be above 0"),
        ({"deviation": [1, 2]}, "one for each real number"),
        ({"reward_clip": -1}, "reward_clip must be"),
        ({"postprocess": lambda unroll: 3}, "must return a batch"),
        ({"wrappers": ["ClipActoin"]}, "did you mean 'ClipAction'"),
        ({"wrappers": [3]}, "a wrapper is a name"),
        ({"network": "relu"}, "network must be a dict"),
        ({"network": {"activaton": "relu"}}, "did you mean 'network.activation'"),
        ({"network": {"activation": "rleu"}}, "did you mean 'relu'"),
        ({"network": {"bias": False}, "policy": DISCRETE_POLICY}, "an es.Policy keeps its own"),
        ({"policy": len}, "policy must be an es.Policy"),
        ({"policy": DISCRETE_POLICY}, "the observation_space of the environment"),
        ({"env": "Race", "policy": {"hare": "linear"}}, r"needs the policies \['hare', 'tortoise'\]"),
    ],
)
def test_mistakes_are_named(make_sampler, keywords, message):
    with pytest.raises(es.UsageError, match=message):
        make_sampler(**keywords).sample()


def test_the_manuals_snippets_run(repository):
    snippets = re.findall(r"```python\n(.*?)```", (repository / "docs/sampling.md").read_text(), re.DOTALL)
    exec("\n".join(snippets), {})
    assert len(es.Batch.load("cartpole.h5")) == 1000


def test_the_example_learns_to_balance(repository, capsys):
    runpy.run_path(str(repository / "examples/reinforce.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 300
