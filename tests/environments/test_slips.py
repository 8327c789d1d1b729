"""A wrong shape or type at any step is named, by every runner and by the sampler."""

from fractions import Fraction

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import es_engine as es

BOX = spaces.Box(-9, 9, (4,))
ACTIONS = spaces.Discrete(2)
GOOD = np.arange(4, dtype=np.float32)
STEPS = 5


class Slipping(gymnasium.Env):
    """Its third step of five returns `slip` in place of the usual values of those names."""

    action_space = ACTIONS

    def __init__(self, slip, space=BOX, good=GOOD):
        self.slip = slip
        self.observation_space = space
        self.good = good

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.good, {}

    def step(self, action):
        self.steps += 1
        usual = {"observation": self.good, "reward": 1.0, "terminated": self.steps == STEPS, "truncated": False}
        if self.steps != 3:
            return *usual.values(), {}
        return self.slip["whole"] if "whole" in self.slip else (*(usual | self.slip).values(), {})


class OneAgent:
    """PettingZoo's interface around an environment. `tables` replaces the dicts of its third step, by position."""

    possible_agents = ("a",)

    def __init__(self, env, tables=()):
        self.env = env
        self.tables = dict(tables)

    def observation_space(self, agent):
        return self.env.observation_space

    def action_space(self, agent):
        return ACTIONS

    def reset(self, seed=None, options=None):
        self.agents = ["a"]
        return {"a": self.env.reset()[0]}, {}

    def step(self, actions):
        tables = [{"a": part} for part in self.env.step(actions["a"])]
        if self.env.steps == 3:
            return [self.tables.get(position, table) for position, table in enumerate(tables)]
        return tables


class Batched(gymnasium.vector.VectorEnv):
    """Two slots in one call. `slip` has values for both."""

    num_envs = 2
    single_action_space = ACTIONS

    def __init__(self, slip, space=BOX, good=GOOD):
        self.single_observation_space = space
        self.env = Slipping({"reward": np.ones(2)} | slip, space, np.stack([good] * 2))

    def reset(self, *, seed=None, options=None):
        return self.env.reset()

    def step(self, actions):
        observations, rewards, *rest = self.env.step(actions)
        return observations, rewards if self.env.steps == 3 else np.ones(2), *rest


def as_function(env):
    @es.episode(env.observation_space, ACTIONS)
    def run(policy, seed):
        observation, _ = env.reset()
        for _ in range(STEPS):
            observation, *_ = env.step(policy.act(observation))
        return STEPS

    return run


FORMS = {
    "bare": lambda env: env,
    "wrapped": lambda env: gymnasium.wrappers.TimeLimit(env, 50),
    "agents": OneAgent,
    "function": as_function,
    "sync": lambda env: gymnasium.vector.SyncVectorEnv([lambda: env]),
}


@pytest.fixture
def returns(roll_out):
    """`returns(form, env)` runs episodes in that form of the environment. A slip must not count as a mere failure."""

    def run(form, env):
        if form == "sampler":
            with es.Sampler(lambda: env, "linear", steps=STEPS) as sampler:
                return {sampler.sample()["reward"].sum()}
        results = roll_out(lambda: FORMS[form](env), 2, policy="linear", rollout={"on_error": "fail"}).results
        return set(results.returns.tolist())

    return run


PAIR = spaces.Dict(a=spaces.Box(-9, 9, (2,)), b=spaces.Box(-9, 9, (2,)))
BAD_OBSERVATIONS = [
    (BOX, GOOD, 0.5, r"has shape \(\); its space has shape \(4,\)"),
    (BOX, GOOD, np.ones(1), r"has shape \(1,\)"),
    (BOX, GOOD, np.ones(5), r"has shape \(5,\)"),
    (BOX, GOOD, None, "is None"),
    (BOX, GOOD, ["1", "2", "3", "4"], "must hold numbers"),
    (BOX, GOOD, [1, 2, None, 4], "must hold numbers"),
    (BOX, GOOD, GOOD * 1j, "must hold numbers"),
    (BOX, GOOD, [1, 2, [3, 4], 5], "is not an array"),
    (spaces.Box(-9, 9, (2, 2)), GOOD.reshape(2, 2), np.ones(2), r"has shape \(2,\)"),
    (PAIR, {"a": GOOD[:2], "b": GOOD[2:]}, {"a": GOOD[:2], "B": GOOD[2:]}, r"observation\['b'\] is missing from"),
    (spaces.Discrete(4), 1, 4, r"is 4, which is outside Discrete\(4\)"),
    (spaces.Discrete(4), 1, 1.5, "is 1.5, which is outside"),
    (spaces.Discrete(4), 1, "1", "must hold numbers"),
    (spaces.MultiDiscrete([2, 2]), np.array([0, 1]), 1, r"has shape \(\)"),
]


@pytest.mark.parametrize("form", ["bare", "agents", "function", "sampler"])
def test_a_wrong_observation_is_named(form, returns):
    for space, good, bad, message in BAD_OBSERVATIONS:
        with pytest.raises(es.UsageError, match=message):
            returns(form, Slipping({"observation": bad}, space, good))


@pytest.mark.parametrize("form", ["bare", "wrapped", "agents", "sync", "sampler"])
def test_a_wrong_reward_or_flag_is_named(form, returns):
    for reward in [None, "one", np.ones(2), 1j, {}]:
        with pytest.raises(es.UsageError, match="a reward must be one number"):
            returns(form, Slipping({"reward": reward}))
    for flag in ["False", np.zeros(2, bool), -0.3, {"a": 1}]:
        with pytest.raises(es.UsageError, match="terminated must be True or False"):
            returns(form, Slipping({"terminated": flag}))
    with pytest.raises(es.UsageError, match="truncated must be True or False"):
        returns(form, Slipping({"truncated": {"speed": 3}}))


@pytest.mark.parametrize("form", ["bare", "wrapped", "sync", "sampler"])
@pytest.mark.parametrize("whole", [(GOOD, 1.0, True, {}), None])
def test_a_later_step_of_the_wrong_length_is_named(form, whole, returns):
    with pytest.raises(es.UsageError, match=r"step\(\) must always return \(observation, reward, terminated"):
        returns(form, Slipping({"whole": whole}))


@pytest.mark.parametrize("flattened", [False, True])
def test_a_later_reset_without_its_info_is_named(flattened, returns):
    class Forgetful(Slipping):
        def reset(self, *, seed=None, options=None):
            observation, info = super().reset()
            return observation if seed else (observation, info)

    env = gymnasium.wrappers.FlattenObservation(Forgetful({})) if flattened else Forgetful({})
    with pytest.raises(es.UsageError, match=r"reset\(.* return \(observation, info\)"):
        returns("bare", env)


@pytest.mark.parametrize("form", ["bare", "agents", "sampler"])
def test_other_forms_of_the_right_values_pass(form, returns):
    slips = [
        {"observation": [0, 1, 2, 3], "reward": 1, "terminated": 0, "truncated": None},
        {"observation": GOOD[None], "reward": np.ones((1, 1)), "terminated": np.array([False]), "truncated": {}},
        {"observation": GOOD.astype(object), "reward": Fraction(1), "terminated": np.False_, "truncated": 0.0},
    ]
    for slip in slips:
        assert returns(form, Slipping(slip)) == {STEPS}


@pytest.mark.parametrize("form", ["bare", "agents", "sync", "sampler"])
def test_a_slip_with_one_likely_meaning_is_named_and_read_so(form, returns):
    with pytest.warns(RuntimeWarning, match="terminated is None, which is read as False"):
        assert returns(form, Slipping({"terminated": None})) == {STEPS}
    with pytest.warns(RuntimeWarning, match="a reward is text"):
        assert returns(form, Slipping({"reward": "3.0\n"})) == {STEPS + 2}


def test_a_sum_of_flags_ends_the_episode(returns):
    assert returns("bare", Slipping({"terminated": np.int64(2)})) == {3}
    assert returns("bare", Batched({"terminated": np.array([2, 1])})) == {3}


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        ({"observation": GOOD}, r"has shape \(4,\); its space has shape \(2, 4\)"),
        ({"reward": 1.0}, "the rewards must be one number for each of 2 slots"),
        ({"reward": [None, 1.0]}, "the rewards must be one number"),
        ({"terminated": "no"}, "terminated must be True or False for each of 2 slots"),
        ({"terminated": np.zeros(3, bool)}, "terminated must be True or False"),
    ],
)
def test_a_vector_environments_slip_is_named(slip, message, returns):
    with pytest.raises(es.UsageError, match=message):
        returns("bare", Batched(slip))


def test_a_slots_wrong_observation_is_named(returns):
    with pytest.raises(es.UsageError, match=r"has shape \(\); its space has shape \(4,\)"):
        returns("sync", Slipping({"observation": 0.5}))


def test_a_batch_of_categories_must_be_whole(returns):
    assert returns("bare", Batched({"observation": [1.0, 2.0]}, spaces.Discrete(4), 1)) == {STEPS}
    with pytest.raises(es.UsageError, match=r"is 2\.5, which is outside"):
        returns("bare", Batched({"observation": [1.0, 2.5]}, spaces.Discrete(4), 1))


@pytest.mark.parametrize(
    ("position", "table", "name"),
    [(0, [GOOD], "observations"), (0, {"A": GOOD}, "observations"), (1, {0: 1}, "rewards"), (2, False, "terminated")],
)
def test_the_agents_values_must_come_by_agent(position, table, name, returns):
    with pytest.raises(es.UsageError, match=f"must give {name} as a dict by agent"):
        returns("bare", OneAgent(Slipping({}), {position: table}))
