"""A slip in a robot's function gives its line and a plain message. Each faulty line here ends with a comment."""

import dataclasses
import inspect

import numba
import numpy as np
import pytest

import es_engine as es

LEGS = np.array([7, 9])
GAINS = [1.0, 2.0]


def past_the_end(data, state, action):
    speed = data.qvel[0]
    return speed + state[2], False  # here


def row_past_the_end(data, state, action):
    return data.xpos[4].sum(), False  # here


def indices_past_the_end(data, state, action):
    return data.qpos[LEGS].sum(), False  # here


@numba.njit
def nth(array, index):
    return array[index]  # here


def past_the_end_in_a_helper(data, state, action):
    return nth(action, 2), False


def slice_too_short(data, state, observation):
    observation[:] = 0.0
    observation[:3] = data.qpos[7:]  # here


def one_entry_unset(data, state, observation):  # here
    observation[:5] = 0.0
    observation[5] -= 1.0
    observation[6:] = 0.0


def returns_the_observation(data, state, observation):  # here
    return data.qpos[:8]


def writes_in_reward(data, state, action):
    data.qvel[0] = 0.0  # here
    return 0.0, False


def writes_a_derived_field(data, state, random):
    data.xpos[1, 2] = 1.0  # here


def replaces_a_field(data, state, action, random):
    data.ctrl = action  # here


def misspelt_body(data, state, action):
    height = data.body("trunc").xpos[2]  # here
    return height, False


def misspelt_field(data, state, action):
    return data.qvell[0], False  # here


def missing_field(data, state, action):
    return data.act[0], False  # here


def uses_a_list(data, state, action):
    return GAINS[0], False  # here


def adds_text(value):
    return value + "one"  # here


def bad_helper(data, state, action):
    return adds_text(state[0]), False


def forgets_the_ending(data, state, action):  # here
    return 1.0


def swaps_the_results(data, state, action):  # here
    return False, 1.0


def own_randomness(data, state, random):  # here
    state[0] = np.random.random()  # noqa: NPY002


def flat_past_the_end(data, state, action):
    return data.xpos.flat[12], False  # here


def writes_through_flat(data, state, action):
    data.qpos.flat[0] = 4.0  # here
    return 0.0, False


def forgets_a_branch(data, state, action):
    for index in range(2):
        last = state[index]
    if state[0] < 0:
        bonus = 5.0
    return last + bonus, False  # here


def clips_an_unset_entry(data, state, observation):  # here
    observation[:7] = 0.0
    for index in range(8):
        observation[index] = max(-10.0, min(10.0, observation[index]))


@numba.extending.register_jitable
def third(array):
    return array[2]  # here


def calls_a_registered_helper(data, state, action):
    return third(action), False


def has_a_helper_as_default(data, state, action, helper=nth):
    return helper(action, 2), False


def changes_a_view(data, state, action):
    offset = data.xpos[2]
    offset -= state[0]  # here
    return offset[0], False


def marked_line(function):
    lines, first = inspect.getsourcelines(getattr(function, "py_func", function))
    return first + next(index for index, line in enumerate(lines) if line.endswith("# here\n"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "function", "faulty", "message"),
    [
        ("reward", past_the_end, None, "index is out of bounds; the arrays have these lengths: state 2, action 2"),
        ("reward", row_past_the_end, None, "index is out of bounds.* xpos 4"),
        ("reward", indices_past_the_end, None, "index is out of bounds"),
        ("reward", past_the_end_in_a_helper, nth, "index is out of bounds"),
        ("observe", slice_too_short, None, "cannot assign slice"),
        ("observe", one_entry_unset, None, r"observe has not set observation\[5\]"),
        ("observe", returns_the_observation, None, "observe must write into its arguments, and return nothing"),
        ("reward", writes_in_reward, None, "this array is read-only"),
        ("reset", writes_a_derived_field, None, "this array is read-only"),
        ("control", replaces_a_field, None, r"an attribute cannot be replaced.*array\[:\] = values"),
        ("reward", misspelt_body, None, "unknown body 'trunc'; did you mean 'trunk'"),
        ("reward", misspelt_field, None, "unknown field of data 'qvell'; did you mean 'qvel'"),
        ("reward", missing_field, None, "unknown field of data 'act': of MuJoCo's, it has only qpos, qvel"),
        ("reward", uses_a_list, None, "Numba cannot use GAINS"),
        ("reward", bad_helper, adds_text, "Numba cannot compile this: .*add"),
        ("reward", forgets_the_ending, None, "reward must always return two values"),
        ("reward", swaps_the_results, None, "reward must always return two values"),
        ("reward", flat_past_the_end, None, "index is out of bounds"),
        ("reward", writes_through_flat, None, "this array is read-only"),
        ("reward", forgets_a_branch, None, "the variable bonus has no value yet"),
        ("observe", clips_an_unset_entry, None, r"observe has not set observation\[7\]"),
        ("reward", calls_a_registered_helper, third, "index is out of bounds"),
        ("reward", has_a_helper_as_default, nth, "index is out of bounds"),
        ("reward", changes_a_view, None, "this array is read-only"),
        ("reset", own_randomness, None, "draw random numbers from the argument `random`"),
    ],
)
def test_a_slip_is_named_with_its_line(crawler, name, function, faulty, message):
    env = dataclasses.replace(crawler, **{name: function})()
    with pytest.raises(es.UsageError) as raised:  # noqa: PT012
        env.reset(seed=0)
        env.step([0.0, 0.0])
    raised.match(rf"test_robot_slips.py, line {marked_line(faulty or function)}: {message}")
    assert len(str(raised.value)) < 500


def late_slip(data, state, action):
    return action[int(data.time * 4)], False  # here


@pytest.mark.parametrize("physics", ["simd", "mujoco"])
def test_a_slip_late_in_an_episode_ends_the_run_whatever_on_error_says(crawler, physics):
    robot = dataclasses.replace(crawler, reward=late_slip)
    with pytest.raises(es.UsageError, match=rf"line {marked_line(late_slip)}: index is out of bounds"):
        es.train(robot, physics=physics, generations=1, rollout={"on_error": "fail"}, out="run", quiet=True)


def gives_up(data, state, action):
    if state[0] > 0.4 and data.time > 0.45:
        raise ValueError("too fast")  # here
    return np.sqrt(state[0] - 0.2) * action[0], False


def test_an_exception_or_a_nan_fails_only_its_own_episode(crawler):
    robot = dataclasses.replace(crawler, reward=gives_up)
    settings = {"algorithm": "openai", "generations": 1, "population": 64, "eval_every": 0, "quiet": True}
    runs = [
        es.train(robot, physics=physics, out=physics, rollout={"on_error": "fail"}, **settings)
        for physics in ("simd", "mujoco")
    ]
    assert 16 < runs[0].latest["failed_episodes"] == runs[1].latest["failed_episodes"] < 48
    with pytest.raises(es.EngineError, match=rf"(?s)too fast.*line {marked_line(gives_up)}.*in the episode with seed"):
        es.train(robot, physics="simd", out="stopped", **settings)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "missing.xml"}, "cannot find the robot's model .*missing.xml"),
        ({"model": "<mujoco/>"}, "model must be the path of a MuJoCo model file"),
        ({"reward": lambda data, state: 0}, r"reward must be a function of \(data, state, action\)"),
        ({"observation_size": 0}, "observation_size must be a whole number from 1"),
        ({"info": {"speed": 2}}, "the index of info 'speed' must be a whole number from -2 to 1"),
        ({"info": ["speed"]}, "info must give an index into state for each name"),
    ],
)
def test_a_bad_argument_is_named(crawler, change, message):
    with pytest.raises(es.UsageError, match=message):
        dataclasses.replace(crawler, **change)


def test_a_bad_model_gives_mujocos_message(changed):
    with pytest.raises(es.UsageError, match=r"(?s)MuJoCo cannot load .*changed.xml.*wrst"):
        changed('<motor name="wrist" joint="wrist"', '<motor joint="wrst"')()
