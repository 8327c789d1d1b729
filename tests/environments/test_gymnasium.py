"""Third-party environments, wrappers, step limits, the old Gym interface, and several episodes a candidate."""

import gymnasium
import numpy as np
import pytest

import es_engine as es
from es_engine.rollouts.seeds import SEED_MASK, Purpose, keys

QUICK = {"generations": 1, "population": 4, "eval_every": 0, "policy": "linear", "quiet": True, "out": "run"}
ENV_FORMS = {
    "bare": lambda kind: kind(),
    "wrapped": lambda kind: gymnasium.wrappers.FlattenObservation(gymnasium.wrappers.TimeLimit(kind(), 50)),
    "sync": lambda kind: gymnasium.vector.SyncVectorEnv([kind] * 2),
    "async": lambda kind: gymnasium.vector.AsyncVectorEnv([kind]),
}


@pytest.mark.filterwarnings("ignore:builtin type:DeprecationWarning")  # Box2D's
@pytest.mark.parametrize("name", ["Blackjack-v1", "FrozenLake-v1", "LunarLander-v3"])
def test_the_runner_agrees_with_a_plain_loop(name, roll_out, plain_episode):
    results, policies = roll_out(name, policy="linear")
    rewards = [plain_episode(gymnasium.make(name), policy, seed) for seed, policy in enumerate(policies)]
    assert results.returns.tolist() == [np.sum(each) for each in rewards]
    assert results.lengths.tolist() == list(map(len, rewards))


@pytest.mark.slow
def test_blackjack_is_learned_from_its_tuple_of_categories(plain_episode):
    policy = es.train("Blackjack-v1", quiet=True).policy
    env = gymnasium.make("Blackjack-v1")
    # Always sticking earns -0.18, and the best strategy -0.04.
    assert np.mean([sum(plain_episode(env, policy, seed)) for seed in range(4000)]) > -0.14


@pytest.mark.slow
def test_the_slippery_lake_is_crossed():
    run = es.train("FrozenLake-v1", quiet=True)
    assert run.closing.mean > 0.4  # A random policy crosses it about once in 70 times


def test_wrappers_apply_innermost_first(roll_out, toy):
    bonus = {"name": toy("Bonus"), "amount": 10}
    clip = {"name": "ClipReward", "max_reward": 2}
    for wrappers, reward in [([bonus, clip], 2), ([clip, bonus], 11)]:
        results = roll_out("CartPole-v1", policy="linear", wrappers=wrappers).results
        assert results.returns.tolist() == (reward * results.lengths).tolist()


def test_a_wrapper_sets_the_spaces_and_the_limit(problem_of):
    wrappers = [{"name": "FrameStackObservation", "stack_size": 3}, {"name": "TimeLimit", "max_episode_steps": 7}]
    problem = problem_of("CartPole-v1", wrappers=wrappers)
    assert problem.policies.for_users().observation_space.shape == (3, 4)
    assert problem.limit == 7
    assert problem.reason == "the wrapper FrameStackObservation has no compiled form"


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        ("ClipActoin", "did you mean 'ClipAction'"),
        ("vector", "unknown wrapper"),
        ("ClipAction", "cannot put the wrapper ClipAction around CartPole-v1"),
        ("FrameStackObservation", "missing a required argument: 'stack_size'"),
        ({"name": "ClipReward", "max_rewrad": 1}, "did you mean 'max_reward'"),
        ({"name": "FrameStackObservation", "stack_size": "x"}, "cannot put the wrapper"),
        ("os:getcwd", "cannot call os:getcwd"),
        ("builtins:id", "which is no environment"),
    ],
)
def test_a_bad_wrapper_is_refused(wrapper, message, problem_of):
    with pytest.raises(es.UsageError, match=message):
        problem_of("CartPole-v1", wrappers=[wrapper])


def test_a_wrapper_that_keeps_statistics_gets_a_warning(problem_of):
    with pytest.warns(RuntimeWarning, match="NormalizeObservation carries statistics"):
        problem_of("CartPole-v1", wrappers=["NormalizeObservation"])


def test_an_environment_without_a_limit_gets_the_stated_default(toy, capsys):
    run = es.train(toy("Endless"), **QUICK | {"quiet": False})
    assert run.metrics[0]["length_mean"] == run.metrics[0]["return_mean"] == 10_000
    assert "up to 10,000 steps an episode (the default; set rollout.max_steps)" in capsys.readouterr().out


@pytest.mark.parametrize("steps", [3, 12_000])
def test_max_steps_replaces_the_default(steps, roll_out, toy):
    results = roll_out(toy("Endless"), 1, policy="linear", rollout={"max_steps": steps}).results
    assert results.lengths.tolist() == [steps]


@pytest.mark.parametrize("name", ["FourValues", "BareReset", "SeedlessReset"])
@pytest.mark.parametrize("form", ENV_FORMS)
@pytest.mark.filterwarnings("ignore:.*ERROR")  # An AsyncVectorEnv reports its slots' errors as warnings.
def test_the_old_gym_interface_is_named_with_its_adapter(name, form, toy_envs, tmp_path):
    def make():
        return ENV_FORMS[form](getattr(toy_envs, name))

    with pytest.raises(
        es.UsageError, match=r"old Gym interface, where step\(\) returns four values.*es_engine:from_gym"
    ):
        es.train(make, **QUICK, rollout={"on_error": "fail"})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["Walk", "walks", "Crowd", "walk"])
def test_an_environments_own_error_is_not_taken_for_the_old_interface(name, roll_out, toy):
    results = roll_out(toy(name), env_args={"fault": "value error"}, rollout={"on_error": "fail"}).results
    assert np.flatnonzero(results.failed).tolist() == [2]
    assert "ValueError: not enough values" in results.cause()


def test_a_fault_in_the_users_own_adapter_is_not_taken_for_the_old_interface(roll_out, toy_envs):
    class FaultyAdapter(gymnasium.Wrapper):
        def step(self, action):
            observation, reward, done, info = self.env.step(action)
            return observation, reward + float("bonus"), done, False, info

    def make():
        return gymnasium.wrappers.TimeLimit(FaultyAdapter(toy_envs.FourValues()), 50)

    with pytest.raises(es.EngineError, match="could not convert string to float: 'bonus'"):
        roll_out(make, policy="linear")


@pytest.mark.parametrize("name", ["FourValues", "BareReset", "SeedlessReset", "Ancient"])
def test_the_adapter_gives_the_episodes_of_the_new_interface(name, roll_out, toy):
    expected = roll_out("CartPole-v1", policy="linear", compile=False, preset="none").results
    found = roll_out(toy(name), limit=500, policy="linear", wrappers="es_engine:from_gym").results
    assert found.scores.tolist() == expected.scores.tolist()


def test_the_adapter_keeps_a_registered_limit(roll_out, toy_envs, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Old-v0", toy_envs.FourValues, max_episode_steps=5)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    with pytest.raises(es.UsageError, match="old Gym interface"):
        roll_out("Old-v0", policy="linear")
    assert roll_out("Old-v0", policy="linear", wrappers="es_engine:from_gym").results.lengths.tolist() == [5] * 8


@pytest.mark.parametrize(
    ("observation", "reward", "message"),
    [
        (np.zeros(3), 1.0, r"observation has shape \(3,\); its space has shape \(4,\)"),
        (np.zeros((4, 1)), 1.0, r"observation has shape \(4, 1\)"),
        (0.5, 1.0, r"observation has shape \(\)"),
        (None, 1.0, r"observation has shape \(\)"),
        (np.zeros(4), None, "a reward must be one number, got None"),
        (np.zeros(4), np.ones(2), "a reward must be one number, got array"),
    ],
)
def test_a_step_that_returns_the_wrong_thing_is_named(observation, reward, message):
    class Wrong(gymnasium.Wrapper):
        def step(self, action):
            return observation, reward, True, False, {}

    with pytest.raises(es.EngineError, match=message):
        es.train(lambda: Wrong(gymnasium.make("CartPole-v1")), **QUICK)


@pytest.mark.parametrize(("combine", "reduce"), [("mean", np.mean), ("min", np.min)])
def test_several_episodes_make_one_fitness(combine, reduce, toy_envs, plain_episode):
    told = {}

    class Listening(es.OpenAIES):
        def tell(self, fitness, **more):
            told.update(candidates=np.array(self.ask()), fitness=fitness)
            super().tell(fitness, **more)

    arguments = {"algorithm": Listening, "policy": "gru:3", "rollout": {"episodes": 3, "combine": combine}}
    run = es.train(toy_envs.Walk, **QUICK | arguments)
    policy = es.Policy(run.policy.architecture, run.policy.weights)  # with the empty filter of the first generation
    seeds = (keys(0, Purpose.TRAINING, 0, range(6)) & SEED_MASK).reshape(2, 3).tolist()
    for index, weights in enumerate(told["candidates"]):
        policy.weights = weights
        returns = [sum(plain_episode(toy_envs.Walk(), policy, seed)) for seed in seeds[index // 2]]
        assert len(set(returns)) == 3
        assert told["fitness"][index] == pytest.approx(reduce(returns), rel=1e-12)
    assert run.metrics[0]["episodes"] == 12
