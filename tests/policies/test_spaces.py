"""Spaces that are refused, and the kernel's actions on a space of every kind."""

import enum

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from es_engine.errors import UsageError
from es_engine.policies.actions import ActionCodec, ActionSettings
from es_engine.policies.agent_actors import AgentActor
from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import FilterSettings, ObservationFilter
from es_engine.policies.networks import NetworkSettings, build_network
from es_engine.policies.observations import ObservationCodec

FLOATS = spaces.Tuple(
    [
        spaces.Box(np.float32([-np.inf, -np.inf, 0.1, -0.3]), np.float32([np.inf, -7, np.inf, 0.7])),
        spaces.Box(-np.inf, np.inf, (), np.float16),
        spaces.Box(0.1, 0.3, (1, 2), np.float64),
    ]
)
EXACT = spaces.Dict(
    bytes=spaces.Box(0, 255, (2,), np.uint8),
    wide=spaces.Box(-np.inf, np.inf, (1,), np.int64),
    flag=spaces.Box(0, 1, (1,), np.bool_),
    offset=spaces.Discrete(3, start=-7),
    several=spaces.MultiDiscrete([[2, 3]], start=[[10, -1]]),
    bits=spaces.MultiBinary((2, 1)),
)
EVERY_KIND = spaces.Dict(floats=FLOATS, exact=EXACT)


@pytest.fixture(scope="module")
def act():
    observations = ObservationCodec(spaces.Discrete(1))
    actions = ActionCodec(EVERY_KIND, ActionSettings())
    network = build_network("linear", 1, actions.outputs, NetworkSettings())
    actor = AgentActor(Architecture(observations, FilterSettings(), network, actions))

    def run(seed, scale, noise=0.0):
        weights = (np.random.default_rng(seed).uniform(-1, 1, network.size) * scale).astype(np.float32)
        actor.load(weights, ObservationFilter.empty(FilterSettings(), 1), noise, seed)
        return actor.act(0)

    return run


@settings(derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 999), scale=st.sampled_from([0, 1, 1e5, 3e38, np.nan]), noise=st.sampled_from([0, 1, 1e30]))
def test_the_kernel_keeps_every_action_in_its_space(act, seed, scale, noise):
    action = act(seed, scale, noise)
    assert EVERY_KIND.contains(action)
    assert np.isfinite(spaces.flatten(FLOATS, action["floats"])).all()


def test_action_noise_moves_every_float_and_nothing_else(act):
    moved = False
    for seed in range(20):
        plain = act(seed, 0.1)
        noisy = act(seed, 0.1, noise=5.0)
        assert spaces.flatten(EXACT, noisy["exact"]).tolist() == spaces.flatten(EXACT, plain["exact"]).tolist()
        moved |= spaces.flatten(FLOATS, noisy["floats"]) != spaces.flatten(FLOATS, plain["floats"])
    assert moved.all()


def test_every_category_can_be_chosen(act):
    chosen = [act(seed, 1)["exact"] for seed in range(40)]
    assert {each["offset"] for each in chosen} == {-7, -6, -5}
    assert {tuple(each["several"][0]) for each in chosen} == {(a, b) for a in (10, 11) for b in (-1, 0, 1)}


@pytest.mark.parametrize(
    "space",
    [
        spaces.Text(5),
        spaces.Sequence(spaces.Discrete(2)),
        spaces.Graph(spaces.Discrete(2), None),
        spaces.OneOf([spaces.Discrete(2), spaces.MultiBinary(3)]),
    ],
    ids=lambda space: type(space).__name__,
)
def test_a_space_of_no_fixed_size_is_refused_by_name(space):
    nested = spaces.Dict(a=spaces.Tuple([spaces.Discrete(2), space]))
    with pytest.raises(UsageError, match=rf"observation\['a'\]\[1\] is a {type(space).__name__} space"):
        ObservationCodec(nested)
    with pytest.raises(UsageError, match=rf"the action is a {type(space).__name__} space"):
        ActionCodec(space, ActionSettings())


@pytest.mark.parametrize(
    ("space", "bins", "message"),
    [
        (spaces.Box(0, np.inf, (1,)), 5, "actions.bins needs bounds"),
        (spaces.Box(2**60, 2**60 + 9, (1,), np.int64), 0, "subtract an offset"),
        (spaces.Discrete(2, start=-(2**60)), 0, "subtract an offset"),
        (spaces.Tuple([]), 0, "from 1 to 100,000 numbers, got 0"),
        (spaces.MultiBinary(10**9), 0, "from 1 to 100,000 numbers"),
        (spaces.Dict({enum.Enum("Arm", "LEFT").LEFT: spaces.Discrete(2)}), 0, "has the key <Arm.LEFT: 1>"),
    ],
)
def test_an_action_space_past_a_limit_is_refused(space, bins, message):
    with pytest.raises(UsageError, match=message):
        ActionCodec(space, ActionSettings(bins=bins))


@pytest.mark.parametrize(
    ("observation", "message"),
    [({"x": np.zeros(3)}, r"\['x'\] has shape \(3,\)"), ({"y": np.zeros(2)}, "is missing"), (None, "is missing")],
)
def test_an_observation_of_another_structure_is_named(observation, message):
    with pytest.raises(UsageError, match=message):
        ObservationCodec(spaces.Dict(x=spaces.Box(0, 1, (2,)))).check(observation)
