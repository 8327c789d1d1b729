"""Each export in its own runtime, against the policy."""

import ast
import enum
import pickle
import subprocess
import sys
from itertools import chain
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import es_engine as es
from es_engine import tensorflow_loader
from es_engine.policies.actions import ActionCodec, ActionSettings
from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import FilterSettings
from es_engine.policies.networks import NetworkSettings, build_network
from es_engine.policies.observations import ObservationCodec
from es_engine.policies.pixels import pixel_network

TARGETS = ("policy.py", "policy.onnx", "policy.keras", "policy")
QUICK = {"generations": 2, "population": 4, "eval_every": 0, "quiet": True}
ODD_KEY = '"""\n\'); raise SystemExit("é\\'
OBSERVATIONS = spaces.Dict(
    {
        ODD_KEY: spaces.Box(1e9, 1e9 + 1, (2, 2), np.float64),  # lost in float32
        "rest": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3], start=[5, 0])]),
        "switches": spaces.MultiBinary(2),
    }
)
ACTIONS = spaces.Dict(
    {
        ODD_KEY: spaces.Box(np.float32([-2, 0, -np.inf]), np.float32([3, np.inf, np.inf])),
        "rest": spaces.Tuple([spaces.Discrete(3, start=7), spaces.MultiDiscrete([[2, 4]]), spaces.MultiBinary(2)]),
        "whole": spaces.Box(-3, 9, (2,), np.int16),
    }
)
PLAYER = """
import pickle, runpy, sys
sys.modules.update(dict.fromkeys(["es_engine", "es_native", "gymnasium", "numba"]))
policy = runpy.run_path("policy.py")["Policy"]()
episodes = [policy.reset() or [policy.act(x) for x in episode] for episode in pickle.load(sys.stdin.buffer)]
pickle.dump(episodes, sys.stdout.buffer)
"""


def made(name, observations, actions, **decoding):
    """A policy with random weights, and a filter that has seen its space."""
    codecs = ObservationCodec(observations), ActionCodec(actions, ActionSettings(**decoding))
    observations.seed(1)
    seen = np.array([spaces.flatten(observations, observations.sample()) for _ in range(50)], float)
    if name == "cnn":
        network = pixel_network(observations, codecs[1].outputs, NetworkSettings("relu"))
    else:
        network = build_network(name, codecs[0].size, codecs[1].outputs, NetworkSettings("sigmoid"))
    architecture = Architecture(codecs[0], FilterSettings(name != "cnn", clip=1.5), network, codecs[1])
    weights = np.random.default_rng(0).normal(0, 0.1 if name == "cnn" else 0.6, network.size)
    return es.Policy(architecture, weights, None if name == "cnn" else [50, *seen.mean(0), *seen.std(0)])


def leaves(element):
    if isinstance(element, dict | tuple):
        return [
            leaf for child in (element.values() if isinstance(element, dict) else element) for leaf in leaves(child)
        ]
    return [element]


def episodes_of(policy):
    """Observations, and the policy's actions, for two episodes."""
    policy.observation_space.seed(2)
    episodes = [[policy.observation_space.sample() for _ in range(8)] for _ in range(2)]
    return episodes, [policy.reset() or [policy.act(x) for x in episode] for episode in episodes]


def graph_in(target):
    """A function from batches by name to batches by name."""
    if target.endswith(".onnx"):
        import onnxruntime

        session = onnxruntime.InferenceSession(target)
        names = [output.name for output in session.get_outputs()]
        return lambda given: dict(zip(names, session.run(None, given), strict=True))
    if target.endswith(".keras"):
        model = tensorflow_loader.keras().saving.load_model(target)
        return lambda given: model(given) if len(given) > 1 else {"action": model(given["observation"])}
    loaded = tensorflow_loader.tensorflow().saved_model.load(target)
    return lambda given: loaded.signatures["serving_default"](**given)


def assert_acts_alike(policy, target, memory=0):
    episodes, expected = episodes_of(policy)
    if target.endswith(".py"):
        played = subprocess.run([sys.executable, "-I", "-c", PLAYER], input=pickle.dumps(episodes), capture_output=True)
        assert not played.stderr
        for found, action in zip(chain(*pickle.loads(played.stdout)), chain(*expected), strict=True):
            assert found in policy.action_space
            for ours, theirs in zip(leaves(found), leaves(action), strict=True):
                assert type(ours) is type(theirs)
                np.testing.assert_allclose(ours, theirs, atol=2e-5)
        return

    def batches(role, elements):
        columns = [np.stack(column) for column in zip(*map(leaves, elements), strict=True)]
        return {role + f"_{k}" * (len(columns) > 1): column for k, column in enumerate(columns)}

    graph, state = graph_in(target), {"memory": np.zeros((2, memory), np.float32)} if memory else {}
    for observations, actions in zip(zip(*episodes, strict=True), zip(*expected, strict=True), strict=True):
        found = graph(batches("observation", observations) | state)  # both episodes, as one batch
        state = {"memory": np.asarray(found["next_memory"])} if memory else {}
        for name, batch in batches("action", actions).items():
            np.testing.assert_allclose(np.asarray(found[name]), batch, atol=2e-5, strict=True)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("arguments", "decoding", "memory"),
    [
        (("gru:5,4", OBSERVATIONS, ACTIONS), {"squash": "tanh"}, 9),
        (("lstm:3", spaces.Discrete(4), spaces.Box(-1, 2, (2,), np.float64)), {"bins": 5}, 6),
        (("cnn", spaces.Box(0, 255, (2, 21, 26), np.uint8), spaces.Box(-9, 9, (2,))), {"squash": "clip"}, 0),
    ],
    ids=["nested", "binned", "pixels"],
)
def test_an_export_holds_the_filter_the_memory_and_the_decoding(arguments, decoding, memory, target):
    policy = made(*arguments, **decoding)
    assert es.export(policy, target).difference < 1e-4
    assert_acts_alike(policy, target, memory)


def test_the_command_checks_on_real_observations(cli):
    run = es.train("Pendulum-v1", policy="mlp:5", out="run", **QUICK)
    printed = cli("es-export", "run", "policy.py").stdout
    assert "500 observations from Pendulum-v1: the largest difference" in printed
    assert float(printed.split()[-1].rstrip(".")) < 1e-5
    assert_acts_alike(run.policy, "policy.py")
    imports = [node for node in ast.walk(ast.parse(Path("policy.py").read_text())) if isinstance(node, ast.Import)]
    assert {node.names[0].name for node in imports} - sys.stdlib_module_names == {"numpy"}


@pytest.mark.parametrize("actions", [spaces.Box(-5e5, 5e5, (50,)), spaces.Box(0, 10**6, (3,), np.int32)])
def test_rounding_over_a_wide_range_does_not_fail_the_check(actions):
    policy = made("mlp:30", spaces.Box(-1, 1, (9,)), actions)
    policy.weights = policy.weights / 4
    assert 0 < es.export(policy, "policy.py").difference <= 1


def test_an_array_of_no_numbers_is_exported():
    space = spaces.Tuple([spaces.Box(-1, 1, (3, 0)), spaces.Box(-1, 1, (2,))])
    es.export(policy := made("linear", space, space), "policy.onnx")
    assert_acts_alike(policy, "policy.onnx")


def test_an_export_that_differs_is_not_written():
    policy = made("gru:40", spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (2,)))
    policy.weights = policy.weights * 8  # chaotic, so that rounding errors grow
    with pytest.raises(es.EngineError, match="does not act as the policy does"):
        es.export(policy, "policy.py")
    assert not any(Path().iterdir())


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_traced_model_goes_to_the_formats_that_can_hold_it(recurrent):
    keras = tensorflow_loader.keras()
    first = keras.layers.SimpleRNN(4) if recurrent else keras.layers.Dense(200, "gelu", trainable=False)
    scaling = keras.layers.Normalization()
    scaling.adapt(np.random.default_rng(0).normal(1, 9, (20, first.units)))
    model = keras.Sequential([first, scaling, keras.layers.BatchNormalization(), keras.layers.Dense(1)])
    run = es.train("Pendulum-v1", policy=model, filter={"enabled": True}, rollout={"max_steps": 20}, **QUICK)
    for target in TARGETS:
        if target == "policy" or (target == "policy.keras" and not recurrent):
            es.export(run, target)
            assert_acts_alike(run.policy, target, 4 * recurrent)
        else:
            able = "a SavedModel" if recurrent else "a Keras file .* or a SavedModel"
            with pytest.raises(es.UsageError, match=f"cannot hold this policy.*; use {able}"):
                es.export(run, target)


def test_a_team_is_exported_one_policy_at_a_time():
    agents = {"adversary_*": "chaser", "agent_*": "runner"}
    run = es.train("mpe2.simple_adversary_v3:parallel_env", agents=agents, **QUICK)
    with pytest.raises(es.UsageError, match="--policy chaser or runner"):
        es.export(run, "policy.py")
    assert "from mpe2" in str(es.export(run, "policy.py", policy="runner"))
    assert_acts_alike(run.policy["runner"], "policy.py")


def test_without_its_environment_the_check_says_so():
    run = es.train(lambda: gymnasium.make("CartPole-v1"), **QUICK)
    with pytest.warns(RuntimeWarning, match="random observations"):
        assert "drawn from the observation space" in str(es.export(run, "policy.py"))
    assert "from CartPole-v1" in str(es.export(run, "policy.py", env="CartPole-v1"))


def test_keys_of_a_class_of_the_users_become_plain_data():
    key = enum.StrEnum("Key", ["left"]).left
    es.export(policy := made("linear", spaces.Dict({key: spaces.Discrete(2)}), spaces.Discrete(2)), "policy.py")
    assert "'left'" in Path("policy.py").read_text()
    assert policy.act({"left": 1}) in (0, 1)


@pytest.mark.parametrize("target", ["mine.py", "work", "policy.pt", "mine.py/policy.onnx", ".", ""])
def test_an_export_replaces_nothing_else(target):
    Path("work").mkdir()
    files = [Path("mine.py"), Path("work/notes.txt")]
    for file in files:
        file.write_text("kept")
    with pytest.raises(es.UsageError):
        es.export(made("linear", spaces.Discrete(2), spaces.Discrete(2)), target)
    assert [file.read_text() for file in files] == ["kept", "kept"]
    assert len(list(Path().rglob("*"))) == 3
