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
import onnx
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
RUN_WITHOUT_ES_ENGINE = """
import pickle, runpy, sys
sys.modules.update(dict.fromkeys(["es_engine", "es_native", "gymnasium", "numba"]))
policy = runpy.run_path("policy.py")["Policy"]()
episodes = []
for observations in pickle.load(sys.stdin.buffer):
    policy.reset()
    episodes.append([policy.act(observation) for observation in observations])
pickle.dump(episodes, sys.stdout.buffer)
"""


def random_policy(name, observation_space, action_space, **action_settings):
    """A policy with random weights. Unless it is a cnn, it has a filter that has seen samples of its space."""
    observations = ObservationCodec(observation_space)
    actions = ActionCodec(action_space, ActionSettings(**action_settings))
    rng = np.random.default_rng(0)
    if name == "cnn":
        network = pixel_network(observation_space, actions.outputs, NetworkSettings("relu"))
        architecture = Architecture(observations, FilterSettings(enabled=False, clip=1.5), network, actions)
        return es.Policy(architecture, rng.normal(0, 0.1, network.size))

    network = build_network(name, observations.size, actions.outputs, NetworkSettings("sigmoid"))
    architecture = Architecture(observations, FilterSettings(clip=1.5), network, actions)
    observation_space.seed(1)
    seen = np.array([spaces.flatten(observation_space, observation_space.sample()) for _ in range(50)], float)
    moments = [len(seen), *seen.mean(axis=0), *seen.std(axis=0)]
    return es.Policy(architecture, rng.normal(0, 0.6, network.size), moments)


def leaves(element):
    if isinstance(element, dict):
        element = tuple(element.values())
    if isinstance(element, tuple):
        return [leaf for child in element for leaf in leaves(child)]
    return [element]


def episodes_of(policy):
    """The observations of two episodes, and the policy's actions in them."""
    policy.observation_space.seed(2)
    episodes = [[policy.observation_space.sample() for _ in range(8)] for _ in range(2)]
    actions = []
    for observations in episodes:
        policy.reset()
        actions.append([policy.act(observation) for observation in observations])
    return episodes, actions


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


def batches_by_name(role, elements):
    """Observations or actions as the tensors of a graph, with a row for each element."""
    batches = [np.stack(values) for values in zip(*map(leaves, elements), strict=True)]
    if len(batches) == 1:
        return {role: batches[0]}
    return {f"{role}_{index}": batch for index, batch in enumerate(batches)}


def assert_acts_alike(policy, target, memory_size=0):
    if target.endswith(".py"):
        assert_python_file_acts_alike(policy)
    else:
        assert_graph_acts_alike(policy, graph_in(target), memory_size)


def assert_python_file_acts_alike(policy):
    episodes, expected = episodes_of(policy)
    command = [sys.executable, "-I", "-c", RUN_WITHOUT_ES_ENGINE]
    process = subprocess.run(command, input=pickle.dumps(episodes), capture_output=True)
    assert not process.stderr
    found = pickle.loads(process.stdout)
    for found_action, expected_action in zip(chain(*found), chain(*expected), strict=True):
        assert found_action in policy.action_space
        for found_leaf, expected_leaf in zip(leaves(found_action), leaves(expected_action), strict=True):
            assert type(found_leaf) is type(expected_leaf)
            np.testing.assert_allclose(found_leaf, expected_leaf, atol=2e-5)


def assert_graph_acts_alike(policy, graph, memory_size):
    """The graph runs both episodes at once, as a batch of two."""
    episodes, expected = episodes_of(policy)
    memory = np.zeros((len(episodes), memory_size), np.float32)
    for step in range(len(episodes[0])):
        inputs = batches_by_name("observation", [observations[step] for observations in episodes])
        if memory_size:
            inputs["memory"] = memory
        outputs = graph(inputs)
        if memory_size:
            memory = np.asarray(outputs["next_memory"])
        for name, batch in batches_by_name("action", [actions[step] for actions in expected]).items():
            np.testing.assert_allclose(np.asarray(outputs[name]), batch, atol=2e-5, strict=True)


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
    policy = random_policy(*arguments, **decoding)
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
    policy = random_policy("mlp:30", spaces.Box(-1, 1, (9,)), actions)
    policy.weights = policy.weights / 4
    assert 0 < es.export(policy, "policy.py").difference <= 1


def test_an_array_of_no_numbers_is_exported():
    space = spaces.Tuple([spaces.Box(-1, 1, (3, 0)), spaces.Box(-1, 1, (2,))])
    policy = random_policy("linear", space, space)
    es.export(policy, "policy.onnx")
    assert_acts_alike(policy, "policy.onnx")


def test_an_export_that_differs_is_not_written():
    policy = random_policy("gru:40", spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (2,)))
    policy.weights = policy.weights * 8  # chaotic, so that rounding errors grow
    with pytest.raises(es.EngineError, match="does not act as the policy does"):
        es.export(policy, "policy.py")
    assert not any(Path().iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("recurrent", [False, True])
def test_a_traced_model_goes_to_the_formats_that_can_hold_it(recurrent):
    keras = tensorflow_loader.keras()
    first = keras.layers.SimpleRNN(4) if recurrent else keras.layers.Dense(200, "gelu", trainable=False)
    scaling = keras.layers.Normalization()
    scaling.adapt(np.random.default_rng(0).normal(1, 9, (20, first.units)))
    model = keras.Sequential([first, scaling, keras.layers.BatchNormalization(), keras.layers.Dense(1)])
    run = es.train("Pendulum-v1", policy=model, filter={"enabled": True}, rollout={"max_steps": 20}, **QUICK)
    possible_targets = ["policy"] if recurrent else ["policy", "policy.keras"]
    for target in TARGETS:
        if target in possible_targets:
            es.export(run, target)
            assert_acts_alike(run.policy, target, memory_size=4 if recurrent else 0)
        else:
            advice = "a SavedModel" if recurrent else "a Keras file .* or a SavedModel"
            with pytest.raises(es.UsageError, match=f"cannot hold this policy.*; use {advice}"):
                es.export(run, target)


def test_a_multi_agent_run_is_exported_one_policy_at_a_time():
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
    policy = random_policy("linear", spaces.Dict({key: spaces.Discrete(2)}), spaces.Discrete(2))
    es.export(policy, "policy.py")
    assert "'left'" in Path("policy.py").read_text()
    assert policy.act({"left": 1}) in (0, 1)


@pytest.mark.parametrize("target", ["mine.py", "work", "policy.txt", "mine.py/policy.onnx", ".", ""])
def test_an_export_replaces_nothing_else(target):
    Path("work").mkdir()
    files = [Path("mine.py"), Path("work/notes.txt")]
    for file in files:
        file.write_text("kept")
    with pytest.raises(es.UsageError):
        es.export(random_policy("linear", spaces.Discrete(2), spaces.Discrete(2)), target)
    assert [file.read_text() for file in files] == ["kept", "kept"]
    assert len(list(Path().rglob("*"))) == 3


@pytest.mark.parametrize("target", ["model.keras", "model", "model.onnx", "broken.keras"])
def test_an_export_does_not_replace_the_users_own_model(target):
    keras = tensorflow_loader.keras()
    observation = keras.Input((4,), name="observation")
    model = keras.Model(observation, keras.layers.Dense(2, name="action")(observation), name="policy")
    model.save("model.keras")
    model.export("model", verbose=False)
    onnx.save(onnx.ModelProto(ir_version=8, producer_name="pytorch"), "model.onnx")
    Path("broken.keras").write_text("no archive")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    with pytest.raises(es.UsageError, match="not an earlier export"):
        es.export(random_policy("linear", spaces.Discrete(2), spaces.Discrete(2)), target)
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("target", ["policy.py", "policy", "policy.keras", "policy.onnx"])
def test_an_export_replaces_an_earlier_export(target):
    es.export(random_policy("linear", spaces.Discrete(2), spaces.Discrete(2)), target)
    policy = random_policy("mlp:3", spaces.Discrete(3), spaces.Box(-1, 1, (2,)))
    es.export(policy, target)
    assert_acts_alike(policy, target)


def test_an_interrupt_between_the_two_renames_keeps_the_earlier_folder(monkeypatch):
    earlier = random_policy("linear", spaces.Discrete(2), spaces.Box(-1, 1, (2,)))
    es.export(earlier, "policy")

    def interrupt(draft, target):
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        es.export(random_policy("mlp:3", spaces.Discrete(2), spaces.Box(-1, 1, (2,))), "policy")
    assert list(Path().iterdir()) == [Path("policy")]
    assert_acts_alike(earlier, "policy")
