"""`es.Evaluator`, against episodes that are run by hand."""

import gymnasium as gym
import numpy as np
import pytest

import es_engine as es

ON_GYMNASIUM = {"compile": False, "rollout": {"max_steps": 30}}


def rows(evaluator, count, seed=0):
    return np.random.default_rng(seed).normal(0, 0.3, (count, evaluator.size))


def by_hand(env_id, policy, seed, steps=30):
    """The return and the observations of one episode."""
    env = gym.make(env_id, max_episode_steps=steps)
    observations = [env.reset(seed=seed)[0]]
    total = 0.0
    is_over = False
    while not is_over:
        observation, reward, terminated, truncated, _ = env.step(policy.act(observations[-1]))
        observations.append(observation)
        total += reward
        is_over = terminated or truncated
    return total, np.array(observations, float)


@pytest.mark.parametrize("enabled", [True, False])
def test_results_are_those_of_gymnasium_with_that_seed(enabled):
    with es.Evaluator("Pendulum-v1", filter={"enabled": enabled}, **ON_GYMNASIUM) as evaluator:
        weights = rows(evaluator, 3)
        evaluator.update_filter(evaluator.evaluate(weights, seed=1))
        results = evaluator.evaluate(weights, seed=7)
        for index, row in enumerate(weights):
            total, observations = by_hand("Pendulum-v1", evaluator.policy(row), seed=7)
            assert results.returns[index] == pytest.approx(total)
            np.testing.assert_allclose(results.last_observation[index], observations[-1])
            np.testing.assert_allclose(results.mean_observation[index], observations[:-1].mean(axis=0))
        assert results.lengths.tolist() == [30] * 3
        assert evaluator.policy(weights[0]).filter.count == (90 if enabled else 0)


def test_several_episodes_are_averaged_and_the_fitness_follows_the_settings():
    rollout = {"max_steps": 30, "episodes": 2, "combine": "min", "reward_shift": 1}
    with es.Evaluator("Pendulum-v1", compile=False, rollout=rollout) as evaluator:
        weights = rows(evaluator, 2)
        results = evaluator.evaluate(weights, seed=3)
        totals = [by_hand("Pendulum-v1", evaluator.policy(weights[1]), seed)[0] for seed in (6, 7)]
    assert results.returns[1] == pytest.approx(np.mean(totals))
    assert results.fitness[1] == pytest.approx(min(totals) - 30)


def test_the_filter_is_frozen_until_it_is_updated():
    with es.Evaluator("Pendulum-v1") as evaluator:
        weights = rows(evaluator, 5)
        first = evaluator.evaluate(weights)
        assert evaluator.evaluate(weights).returns.tolist() == first.returns.tolist()
        evaluator.update_filter(first)
        np.testing.assert_allclose(evaluator.policy(weights[0]).filter.mean, first.mean_observation.mean(axis=0))
        assert evaluator.evaluate(weights).returns.tolist() != first.returns.tolist()


def test_a_rows_result_does_not_depend_on_the_other_rows():
    with es.Evaluator("Hopper-v5") as evaluator:
        assert "physics simd" in repr(evaluator)
        weights = rows(evaluator, 37)
        together = evaluator.evaluate(weights, seed=2)
        reversed_part = evaluator.evaluate(weights[:30:-1], seed=2)
        assert evaluator.evaluate(weights[:0]).last_observation.shape == (0, 11)
    for name in ("returns", "lengths", "last_observation", "mean_observation"):
        assert getattr(reversed_part, name).tolist() == getattr(together, name)[:30:-1].tolist()


def test_without_a_shared_seed_a_generation_is_that_of_training():
    options = {"algorithm": "ars", "preset": "none", "population": 8, "generations": 1, "seed": 5}
    run = es.train("Pendulum-v1", out="run", quiet=True, **options)
    with es.Evaluator("Pendulum-v1", rollout={"shared_seed": False}) as evaluator:
        optimizer = es.ARS(evaluator.initial_weights, seed=5, direction="max", **run.settings["optimizer"])
        results = evaluator.evaluate(optimizer.ask(), seed=5)
        optimizer.tell(results.fitness)
        evaluator.update_filter(results)
        policy = evaluator.policy(optimizer.mean)
    assert policy.weights.tolist() == run.centre.weights.tolist()
    assert policy.filter.moments.tolist() == run.centre.filter.moments.tolist()


def test_a_saved_policy_serves_the_commands_and_another_evaluator():
    with es.Evaluator("Pendulum-v1", "mlp:4", env_args={"g": 5.0}, **ON_GYMNASIUM) as evaluator:
        weights = rows(evaluator, 2)
        evaluator.update_filter(evaluator.evaluate(weights))
        expected = evaluator.evaluate(weights, seed=4).returns.tolist()
        evaluator.policy(weights[0]).save("p.h5")
    es.load_policy("p.h5").save("again.h5")
    assert es.evaluate("again.h5", episodes=1, seed=4)["returns"] == expected[:1]
    assert "from Pendulum-v1" in str(es.export("p.h5", "policy.py"))
    as_object = {"env": "Pendulum-v1", "policy": es.load_policy("p.h5"), "env_args": {"g": 5.0}}
    for arguments in (as_object, {"warm_start": "p.h5"}):
        with es.Evaluator(**arguments, **ON_GYMNASIUM) as other:
            assert other.evaluate(weights, seed=4).returns.tolist() == expected


def test_a_policy_without_an_environment_can_be_saved():
    env = gym.make("CartPole-v1")
    es.Policy.new(env.observation_space, env.action_space, "linear").save("new.h5")
    with pytest.raises(es.UsageError, match="without an environment"):
        es.evaluate("new.h5")
    with pytest.raises(es.UsageError, match="without an environment"):
        es.train(warm_start="new.h5")
    with pytest.raises(es.UsageError, match=r"es\.export writes the other formats"):
        es.load_policy("new.h5").save("new.onnx")
    assert es.evaluate("new.h5", env="CartPole-v1", episodes=1)["return_mean"] > 0


def test_the_policies_of_several_agents_are_saved_together_or_alone():
    env = "mpe2.simple_speaker_listener_v4:parallel_env"
    with es.Evaluator(env, agents={"speaker_0": "voice", "listener_0": "legs"}) as evaluator:
        weights = rows(evaluator, 2)
        expected = evaluator.evaluate(weights).returns.tolist()
        evaluator.policy(weights[0]).save("both.h5")
    both = es.load_policy("both.h5")
    with es.Evaluator(env, both) as evaluator:
        assert evaluator.evaluate(weights).returns.tolist() == expected
    both["legs"].save("legs.h5")
    assert es.load_policy("legs.h5").act(np.ones(11)) == both["legs"].act(np.ones(11))


class Brittle(gym.Wrapper):
    def step(self, action):
        if action[0] > 1.5:
            raise RuntimeError("snapped")
        return super().step(action)


def test_a_fault_fails_only_its_row():
    weights = [[0, 0, 0, 0], [0, 0, 0, 1], [0, 0, 0, -1]]
    with es.Evaluator(lambda: Brittle(gym.make("Pendulum-v1"))) as evaluator:
        with pytest.raises(es.EngineError, match="snapped"):
            evaluator.evaluate(weights)
        expected = evaluator.evaluate(weights[::2])
    with es.Evaluator(lambda: Brittle(gym.make("Pendulum-v1")), rollout={"on_error": "fail"}) as evaluator:
        results = evaluator.evaluate(weights)
        evaluator.update_filter(results)
        assert evaluator.policy(weights[0]).filter.count == 400
    assert results.failed.tolist() == [False, True, False]
    assert np.isnan([results.returns[1], results.fitness[1], *results.mean_observation[1]]).all()
    assert results.mean_observation[::2].tolist() == expected.mean_observation.tolist()


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda evaluator: evaluator.evaluate(np.zeros(4)), r"weights\[None\]"),
        (lambda evaluator: evaluator.evaluate(np.zeros((2, 5))), "a row of 4 for each candidate"),
        (lambda evaluator: evaluator.evaluate([[0] * 4, [1e60] * 4]), "row 1 of the weights"),
        (lambda evaluator: evaluator.evaluate([["a"] * 4]), "real numbers"),
        (lambda evaluator: evaluator.evaluate(np.zeros((1, 4)), seed=-1), "seed must be"),
        (lambda evaluator: evaluator.policy(np.zeros((2, 4))), "one row of 4"),
        (lambda evaluator: evaluator.update_filter(np.zeros(4)), "what evaluate returned"),
        (lambda evaluator: evaluator.close() or evaluator.evaluate(np.zeros((1, 4))), "closed"),
        (lambda _: es.Evaluator(), "needs an environment"),
        (lambda _: es.Evaluator("Pendulum-v1", sigma=0.1), "optimizer.sigma belongs to the search"),
        (lambda _: es.Evaluator("Pendulum-v1", out="run"), "out belongs to the search"),
        (lambda _: es.Evaluator("Pendulum-v1", rollout={"max_step": 3}), "did you mean"),
        (lambda evaluator: es.Evaluator("CartPole-v1", evaluator.policy(np.zeros(4))), "space"),
    ],
)
def test_a_mistake_is_named(use, message):
    with es.Evaluator("Pendulum-v1") as evaluator, pytest.raises(es.UsageError, match=message):
        use(evaluator)


SCRIPT = """
import sys, numpy as np, es_engine as es

with es.Evaluator("Hopper-v5", workers=2 if "workers" in sys.argv else None) as evaluator:
    rng = np.random.default_rng(0)
    for seed in range(20):
        results = evaluator.evaluate(rng.normal(0, 0.3, (300, evaluator.size)), seed=seed)
        evaluator.update_filter(results)
print(results.returns.sum(), results.mean_observation.sum())
"""


@pytest.mark.slow
def test_one_script_gives_the_same_on_workers_and_under_mpirun(cli, tmp_path):
    (tmp_path / "score.py").write_text(SCRIPT)
    alone = cli("python", "score.py").stdout
    assert cli("python", "score.py", "workers").stdout == alone
    assert cli("python", "score.py", ranks=3).stdout == alone
