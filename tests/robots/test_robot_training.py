"""Training a robot: its paths, workers, resumes, and edits to its files."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest

import es_engine as es

SETTINGS = {"generations": 3, "population": 32, "eval_episodes": 4, "quiet": True}


@pytest.mark.slow
def test_workers_and_a_resume_give_the_same_weights(cli, project):
    command = ["es-train", "project/crawler.py:robot", "--population", 32, "--env-arg", "push_speed=0.5"]
    assert "simd" in cli(*command, "--generations", 4, "--out", "whole").stdout
    cli(*command, "--generations", 2, "--out", "parts", "--workers", 2)
    cli(*command, "--generations", 4, "--out", "parts", ranks=2)
    whole, parts = (es.load_policy(f"{name}/checkpoint.h5").weights for name in ("whole", "parts"))
    assert whole.any()
    np.testing.assert_array_equal(whole, parts)

    model = project / "crawler.xml"
    model.write_text(model.read_text().replace('kp="8"', 'kp="9"'))
    process = cli(*command, "--generations", 5, "--out", "whole")
    assert "crawler.xml" in process.stdout + process.stderr


def test_the_compiled_path_on_mujoco_is_the_environment_itself(crawler):
    runs = [es.train(crawler, physics="mujoco", compile=fused, out=f"{fused}", **SETTINGS) for fused in (True, False)]
    np.testing.assert_allclose(runs[0].centre.weights, runs[1].centre.weights, atol=1e-6)


@pytest.mark.parametrize("physics", ["simd", "mujoco"])
def test_a_mirrored_pair_gets_the_same_draws(crawler, physics):
    def ignore_the_action(data, state, action, random):
        data.ctrl[:] = 1.0

    def speed(data, state, action):
        return data.qvel[0], False

    robot = dataclasses.replace(crawler, control=ignore_the_action, reward=speed, push_speed=1.0)
    run = es.train(robot, algorithm="ars", physics=physics, out="run", **SETTINGS)
    assert run.latest["return_std"] > 0.1
    assert not run.centre.weights.any()  # No pair had a difference to follow.


def test_a_model_that_the_lanes_cannot_run_is_still_compiled(changed, capsys):
    robot = changed('timestep="0.005"', 'timestep="0.005" cone="elliptic"')
    es.train(robot, out="run", **SETTINGS | {"quiet": False})
    summary = capsys.readouterr().out
    assert "runner     compiled\n" in summary
    assert "mujoco (the model has the elliptic cone" in summary
    with pytest.raises(es.UsageError, match=r"physics simd cannot run .* elliptic cone"):
        es.make_vec(robot, physics="simd")


def test_only_a_sensor_that_is_read_can_keep_a_robot_off_the_lanes(changed):
    def observe(data, state, observation):
        observation[:] = data.sensor("range").data[0]

    robot = changed("</sensor>", '<rangefinder name="range" site="imu"/></sensor>')
    assert es.make_vec(robot).physics == "simd"
    with pytest.warns(RuntimeWarning, match="rangefinder.*'range'"):
        assert es.make_vec(dataclasses.replace(robot, observe=observe)).physics == "mujoco"


def test_a_capped_solver_runs_in_the_lanes_with_a_warning(changed):
    robot = changed('timestep="0.005"', 'timestep="0.005" iterations="1" ls_iterations="2"')
    with pytest.warns(RuntimeWarning, match='caps MuJoCo\'s solver with iterations="1"'):
        es.train(robot, physics="simd", out="run", **SETTINGS)


@pytest.mark.slow
def test_cached_code_is_used_until_something_that_it_reads_is_edited(project):
    script = """
import sys
from numba.core import event
sys.path.insert(0, "project")
from crawler import robot
with event.install_recorder("numba:compile") as recorder:
    env = robot()
    env.reset(seed=0)
    reward = env.step([0.0, 1.0])[1]
compiles = any(each.data["dispatcher"].py_func.__name__ == "reward" for _, each in recorder.buffer)
print(reward, compiles)
"""

    def reward_and_compiles():
        reward, compiles = subprocess.check_output([sys.executable, "-B", "-c", script], text=True).split()
        return float(reward), compiles == "True"

    def edit(name, old, new):
        (project / name).write_text((project / name).read_text().replace(old, new))

    # The module has the name of one of Python's own.
    (project / "turtle.py").write_text("SCALE = 1\ndef cost(x):\n    return SCALE * x\n")
    edit("crawler.py", "EFFORT * action[1] ** 2", "turtle.cost(EFFORT)")
    edit("crawler.py", "import es_engine", "import turtle\nimport es_engine")
    first, _ = reward_and_compiles()
    assert reward_and_compiles() == (first, False)
    edit("turtle.py", "SCALE = 1", "SCALE = 3")
    assert reward_and_compiles() == (pytest.approx(first - 0.02), True)
    edit("crawler.xml", 'joint="wrist" ctrlrange', 'joint="wrist" gear="3" ctrlrange')
    assert reward_and_compiles()[0] != pytest.approx(first - 0.02)


@pytest.mark.slow
def test_a_changed_variable_is_noticed_within_one_process(crawler):
    weights = np.ones(2)
    robot = dataclasses.replace(crawler, reward=lambda data, state, action: (weights[1], False))
    for value in (1.0, 2.0):
        weights[1] = value
        env = robot()
        env.reset(seed=0)
        assert env.step([0.0, 0.0])[1] == value


def test_compiled_code_keeps_the_values_of_an_array_that_changes_later(crawler):
    def first_reward(column):
        env = dataclasses.replace(crawler, reward=lambda data, state, action: (column[1], False))()
        env.reset(seed=0)
        return env.step([0.0, 0.0])[1]

    limits = np.array([[1.0, 2.0], [3.0, 4.0]])
    assert first_reward(limits[:, 0]) == 3
    original = limits.copy()
    limits *= 10
    assert first_reward(original[:, 0]) == 3
