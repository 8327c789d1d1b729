"""An environment gets its arguments as the user gave them: at the start, on workers, after a resume and in es-eval."""

import collections
import datetime
import enum
import tomllib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

import es_engine as es
from es_engine.storage.tags import tagged
from es_engine.training.config.files import toml_text
from es_engine.training.config.parse import read_request
from es_engine.training.config.resolve import resolve_new

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

MODULE = """
import gymnasium

def note(given):
    with open("seen", "a") as file:
        print(repr(given), file=file)

def make(**given):
    note(given)
    return gymnasium.make("Pendulum-v1", max_episode_steps=2)

def wrap(env, **given):
    note(given)
    return env
"""
ARGUMENTS = {
    "pit": (1, 0),
    "walls": [(0, 1), [2, ()]],
    "config": {"range": (-float("inf"), None), "a.b": float("nan"), "on": True},
    "goal": np.array([[1, 2]], np.float32),
    "none": np.zeros((0, 2), np.uint8),
    "big": 2**70,
}
SMALL = {"policy": "linear", "population": 4, "eval_episodes": 1, "quiet": True}
Point = collections.namedtuple("Point", "x y")


class Level(int, enum.Enum):
    HARD = 2


@pytest.fixture
def env():
    Path("noting.py").write_text(MODULE)
    return "noting.py:make"


def seen():
    """The distinct arguments that any process has received since the last call."""
    lines = set(Path("seen").read_text().splitlines())
    Path("seen").unlink()
    return lines


def resolved(target="Pendulum-v1", **keywords):
    return resolve_new(read_request(target, keywords)).settings


def test_arguments_arrive_as_given_wherever_the_environment_is_made(env):
    script = {"env_args": ARGUMENTS, "wrappers": [{"name": "noting.py:wrap", **ARGUMENTS}], "out": "run", **SMALL}
    steps = [
        lambda: es.train(env, generations=1, workers=2, **script),
        lambda: es.train(env, generations=2, **script),
        lambda: es.train("run", generations=3, quiet=True),
        lambda: es.train("run/config.toml", generations=1, out="copy", quiet=True),
        lambda: es.train(warm_start="run/policy.h5", generations=1, out="warm", **SMALL),
        lambda: es.evaluate("run/policy.h5", episodes=1),
    ]
    for step in steps:
        step()
        assert seen() == {repr(ARGUMENTS)}


def test_a_run_that_stored_lists_goes_on_with_them(env):
    first = es.train(env, env_args={"pit": [1, 0], "goal": [0.5]}, generations=1, **SMALL)
    with pytest.warns(RuntimeWarning, match="was started with lists in env_args"):
        second = es.train(env, env_args={"pit": (1, 0), "goal": np.array([0.5])}, generations=2, **SMALL)
    assert second.folder == first.folder
    assert seen() == {repr({"pit": [1, 0], "goal": [0.5]})}


def test_a_list_does_not_resume_a_run_with_a_tuple(env):
    run = es.train(env, env_args={"pit": (1, 0)}, generations=1, out="run", **SMALL)
    assert run.settings["env_args"] == {"pit": (1, 0)}
    with pytest.raises(es.UsageError, match=r"env_args\.pit is \(1, 0\), not \[1, 0\]"):
        es.train(env, env_args={"pit": [1, 0]}, generations=2, out="run", **SMALL)


def test_a_study_keeps_tuples(env):
    script = {"env_args": {"config": {"pit": (1, 0), "n": 1}}, "space": {"env_args.size": [(2, 2)]}, **SMALL}
    es.tune(env, trials=2, seeds=1, generations=1, out="study", **script)
    study = es.tune(env, trials=3, seeds=1, generations=1, out="study", **script)
    assert seen() == {"{'config': {'pit': (1, 0), 'n': 1}}", "{'config': {'pit': (1, 0), 'n': 1}, 'size': (2, 2)}"}
    assert study.trials[1]["env_args.size"] == (2, 2)
    assert resolved("study/best.toml").env_args["config"]["pit"] == (1, 0)


@pytest.mark.parametrize("shape", ["[3, 1]", '{python = "tuple", items = [3, 1]}'])
def test_gymnasiums_wrappers_get_a_shape_from_a_file(shape):
    Path("a.toml").write_text(f'env = "Pendulum-v1"\nwrappers = [{{name = "ReshapeObservation", shape = {shape}}}]\n')
    run = es.train("a.toml", generations=1, rollout={"max_steps": 2}, **SMALL)
    assert run.policy.observation_space.shape == (3, 1)


@pytest.mark.parametrize(
    ("value", "arrives"),
    [
        (Path("a/b.xml"), "a/b.xml"),
        (datetime.date(2024, 1, 2), "2024-01-02"),
        (datetime.timedelta(minutes=1), 60.0),
        (np.float32(0.5), 0.5),
        (np.array(["a"]), ["a"]),
        (Point(1, 2), (1, 2)),
        (collections.defaultdict(int, a=1), {"a": 1}),
        (Level.HARD, Level.HARD),
    ],
    ids=repr,
)
def test_a_value_that_changes_its_type_is_reported(value, arrives):
    with pytest.warns(RuntimeWarning, match=f"env_args.config.x holds a {type(value).__name__}"):
        found = resolved(env_args={"config": {"x": [value]}})
    assert repr(found.env_args) == repr({"config": {"x": [arrives]}})
    assert tomllib.loads(toml_text(found.tree()))["env_args"] == tagged(found.env_args)


def test_numpys_usual_numbers_pass_for_pythons():
    found = resolved(env_args={"g": np.float64(9.5), "max_episode_steps": np.int64(3)})
    assert repr(found.env_args) == "{'g': 9.5, 'max_episode_steps': 3}"


@pytest.mark.parametrize(
    "value",
    [{1, 2}, b"x", {(0, 1): 2}, 1j, range(3), enum.Enum("Mode", "A").A, 10**5000, {"python": "tuple", "items": 1}],
    ids=range(8),
)
def test_a_value_that_cannot_be_stored_is_refused(value):
    with pytest.raises(es.UsageError, match=r"a settings file cannot|is written as"):
        resolved(env_args={"x": value})


def test_an_own_optimizer_is_told_of_options_that_change():
    for value in ((1, 2), "007"):
        with pytest.warns(RuntimeWarning, match="optimizer.mine = .* reaches the optimizer as"):
            read_request("Pendulum-v1", {"algorithm": "mine:Search", "optimizer": {"mine": value}})
    read_request("Pendulum-v1", {"algorithm": "mine:Search", "optimizer": {"mine": [float("nan")], "text": "a"}})


leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
arrays = numpy_strategies.arrays(
    st.sampled_from(["?", "u1", "i8", "f2", "f4", "f8"]),
    numpy_strategies.array_shapes(min_dims=0, min_side=0, max_side=2),
)
values = st.recursive(
    leaves | arrays,
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=8,
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(values)
def test_any_argument_survives_the_config_file(value):
    Path("a.toml").write_text(toml_text(resolved(env_args={"x": value}).tree()), encoding="utf-8")
    assert repr(resolved("a.toml").env_args["x"]) == repr(value)


def test_a_key_may_have_the_name_that_a_checkpoint_gives_to_arrays(env):
    arguments = {"query": {"$array": [1]}, "both": {"$array": "a", "b": 2}}
    es.train(env, env_args=arguments, generations=1, out="run", **SMALL)
    es.train("run", generations=2, quiet=True)
    es.evaluate("run", episodes=1)
    assert seen() == {repr(arguments)}
