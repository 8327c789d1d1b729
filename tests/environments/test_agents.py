"""PettingZoo's parallel environments."""

import collections

import numpy as np
import pytest
from mpe2 import simple_adversary_v3

import es_engine as es
from es_engine.policies.agent_actors import AgentActor, AgentActors

ADVERSARY = "mpe2.simple_adversary_v3:parallel_env"


def plain_loop(env, policies, seed):
    """Each agent's return, and the observations that it acted on."""
    policies.reset()
    observations, _ = env.reset(seed=seed)
    returns = collections.Counter()
    seen = collections.defaultdict(list)
    while env.agents:
        for agent in env.agents:
            seen[agent].append(observations[agent])
        observations, rewards, *_ = env.step(policies.act({agent: observations[agent] for agent in env.agents}))
        returns.update(rewards)
    return returns, seen


def test_mpe_returns_are_reported_by_policy(roll_out):
    results, candidates = roll_out(ADVERSARY, 3, policy="linear")
    assert list(candidates[0]) == ["adversary", "agent"]
    for seed, policies in enumerate(candidates):
        returns, _ = plain_loop(simple_adversary_v3.parallel_env(), policies, seed)
        expected = [returns["adversary_0"], returns["agent_0"] + returns["agent_1"]]
        assert results.policy_returns[seed] == pytest.approx(expected, rel=1e-12)
        assert results.returns[seed] == pytest.approx(sum(expected), rel=1e-12)
    assert results.lengths.tolist() == [25] * 3


@pytest.mark.parametrize(("mapping", "groups"), [({}, [[0, 1, 2]]), ({"1": "odd", "*": "even"}, [[0, 2], [1]])])
def test_agents_join_late_finish_early_and_have_their_own_memory(mapping, groups, roll_out, toy, toy_envs):
    results, candidates = roll_out(toy("Crowd"), agents=mapping)
    for seed, policies in enumerate(candidates):
        returns, seen = plain_loop(toy_envs.Crowd(), policies, seed)
        assert results.returns[seed] == pytest.approx(sum(returns.values()), rel=1e-12)
        assert results.lengths[seed] == max(len(seen[0]), len(seen[1]), 1 + len(seen[2]))
        for moments, group in zip(results.moments, groups, strict=True):
            places = np.array([each["place"][0] for agent in group for each in seen[agent]])
            # The columns are the count, 9 means and 9 stds. The part "more" has 7 numbers.
            first = 8 if next(iter(toy_envs.OBSERVATIONS)) == "more" else 1
            assert moments[seed, 0] == len(places)
            assert moments[seed, first : first + 2] == pytest.approx(places.mean(axis=0))
            assert moments[seed, first + 9 : first + 11] == pytest.approx(places.std(axis=0))
    assert results.behaviours.shape == (8, 3 * 9)


def test_a_policy_set_acts_with_the_weights_last_assigned(roll_out, toy, toy_envs):
    policies, other = roll_out(toy("Crowd"), 2).policies
    env = toy_envs.Crowd()
    before = plain_loop(env, policies, 0)[0]
    policies["default"].weights = other.weights
    assert before != plain_loop(env, policies, 0)[0] == plain_loop(env, other, 0)[0]
    with pytest.raises(es.UsageError, match="unknown agent '7'"):
        policies.act({7: None})


def test_a_policy_set_acts_with_the_filter_last_assigned(roll_out, toy, toy_envs):
    policies, _ = roll_out(toy("Crowd"), 2).policies
    env = toy_envs.Crowd()
    before = plain_loop(env, policies, 0)[0]
    policy = policies["default"]
    policy.filter = policy.filter.merged(roll_out(toy("Crowd")).results.moments[0])
    rebuilt = policies.at(policies.weights, policies.filters)
    assert before != plain_loop(env, policies, 0)[0] == plain_loop(env, rebuilt, 0)[0]


def test_agents_of_one_policy_get_different_noise(problem_of, toy, toy_envs):
    policies = problem_of(toy("Crowd")).policies
    actors = AgentActors(policies.architectures, AgentActor)
    observation, _ = toy_envs.Walk().reset(seed=0)
    actors.load(policies.weights, policies.filters, 0.1, 5)
    actions = actors.act(dict.fromkeys(range(3), observation), range(3))
    assert len({action[0].tobytes() for action in actions.values()}) == 3


@pytest.mark.parametrize("fault", ["first observation", "observation", "last observation", "reward", "exception"])
def test_a_fault_of_one_agent_fails_its_episode_alone(fault, roll_out, toy):
    valid = roll_out(toy("Crowd")).results
    found = roll_out(toy("Crowd"), env_args={"fault": fault, "faulty": [1002]}, rollout={"on_error": "fail"}).results
    assert np.flatnonzero(found.failed).tolist() == [2]
    assert fault.split()[-1] in found.cause()
    assert np.delete(found.scores, 2, 0).tolist() == np.delete(valid.scores, 2, 0).tolist()


def test_the_step_limit_cuts_an_episode(roll_out, toy):
    assert roll_out(toy("Crowd"), rollout={"max_steps": 2}).results.lengths.tolist() == [2] * 8


def test_a_name_beats_a_pattern_and_a_longer_pattern_a_shorter(problem_of):
    mapping = {"*": "Rest", "agent_*": "Good", "agent_1": "Lone.One"}
    problem = problem_of(ADVERSARY, env_args={"N": 3}, set={f"agents.{key}": name for key, name in mapping.items()})
    found = {name: each.agents for name, each in problem.policies.architectures.items()}
    assert found == {"Rest": ("adversary_0",), "Good": ("agent_0", "agent_2"), "Lone.One": ("agent_1",)}


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (ADVERSARY, {"agents": {"*": "all"}}, "adversary_0 and agent_0 cannot share the policy 'all'"),
        (ADVERSARY, {"agents": {"agent_*": "good"}}, "gives adversary_0 no policy"),
        (ADVERSARY, {"agents": {"agnet_0": "good"}}, "did you mean 'agent_0'"),
        (ADVERSARY, {"agents": {"a*": "x", "*0": "y"}}, "gives adversary_0 several policies"),
        (ADVERSARY, {"agents": {"*": ["agent_0"]}}, r"agents.\* must be a name"),
        (ADVERSARY, {"agents": "shared"}, "agents must be a table"),
        (ADVERSARY, {"env_args": {"cycles": 3}}, "unexpected keyword argument 'cycles'"),
        (ADVERSARY, {"wrappers": ["ClipAction"]}, "needs a Gymnasium environment"),
        ("mpe2.simple_adversary_v3:env", {}, "name the module's parallel_env"),
        ("CartPole-v1", {"agents": {"*": "all"}}, "has one agent"),
    ],
)
def test_what_cannot_work_is_refused(env, settings, message, problem_of):
    with pytest.raises(es.UsageError, match=message):
        problem_of(env, **settings)


@pytest.mark.parametrize(
    ("part", "wrong", "message"),
    [
        (0, {0: 0.5}, r"observation\['place'\] is missing"),
        (1, {"team": 1.0}, r"rewards as a dict by agent \(\['0', '1', '2'\]\), got {'team'"),
        (1, 1.0, "rewards as a dict by agent"),
    ],
)
def test_a_step_that_returns_the_wrong_thing_is_named(part, wrong, message, roll_out, toy_envs):
    class Wrong(toy_envs.Crowd):
        def step(self, actions):
            result = list(super().step(actions))
            result[part] = wrong
            return result

    with pytest.raises(es.EngineError, match=message):
        roll_out(Wrong, 1)
