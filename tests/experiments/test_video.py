import json
import os
import subprocess
import sys
from pathlib import Path

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest

import es_engine as es
from es_engine.experiments.opengl import opengl_backend

TINY = {"algorithm": "ars", "policy": "linear", "population": 2, "generations": 1, "eval_every": 0, "quiet": True}
FILM = """
import os, es_engine as es
before = dict(os.environ)
es.evaluate("run", episodes=1, video="robot.mp4")
assert os.environ.get("MUJOCO_GL") == before.get("MUJOCO_GL")
"""


def read(path):
    """The frames a second, and the frames."""
    reader = imageio_ffmpeg.read_frames(str(path), output_params=["-fps_mode", "passthrough"])
    header = next(reader)
    return header["fps"], [np.frombuffer(frame, np.uint8).reshape(*header["size"][::-1], 3) for frame in reader]


def test_the_video_shows_the_first_episode_that_was_measured(cli):
    es.train("CartPole-v1", **TINY, rollout={"max_steps": 12}, out="run")
    done = cli("es-eval", "run", "--episodes", 2, "--seed", 4, "--video", "films/a b.mp4", "--json")
    assert (done.stderr, json.loads(done.stdout)) == ("", es.evaluate("run", episodes=2, seed=4))
    rate, frames = read("films/a b.mp4")
    assert (rate, len(frames)) == (50, json.loads(done.stdout)["returns"][0] + 1)

    env, policy = gymnasium.make("CartPole-v1", render_mode="rgb_array"), es.load_policy("run")
    observation, first = env.reset(seed=4)[0], env.render()
    for _ in frames[1:]:
        observation = env.step(policy.act(observation))[0]
    errors = [np.abs(frames[-1].astype(int) - expected).mean() for expected in (env.unwrapped.render(), first)]
    assert errors[0] < errors[1]


@pytest.mark.parametrize("name", ["lamp.gif", "-lamp:.MP4"])
def test_an_environment_without_a_render_mode_argument_is_filmed(dials, name):
    es.train(f"{dials}:Lamp", **TINY, out="run")
    es.evaluate("run", episodes=1, video=name)
    frames = read(Path(name).absolute())[1]
    assert [frame[10, 10, 0] for frame in frames] == pytest.approx([0, 40, 80, 120, 160, 200], abs=4)
    assert sorted(os.listdir()) == sorted(["run", name])


@pytest.mark.parametrize(("name", "message"), [("old.gif", "no video of .*Dial: it has no render"), ("old.avi", "mp4")])
def test_a_video_that_cannot_be_is_refused_and_spoils_no_file(dials, name, message):
    es.train(f"{dials}:Dial", **TINY, out="run")
    Path(name).write_text("old")
    with pytest.raises(es.UsageError, match=message):
        es.evaluate("run", video=name)
    assert Path(name).read_text() == "old"


def test_mujoco_is_filmed_in_its_own_time_or_the_missing_library_is_named(monkeypatch):
    es.train("InvertedPendulum-v5", **TINY, compile=False, rollout={"max_steps": 3}, out="run")
    with monkeypatch.context() as patch:
        patch.setenv("MUJOCO_GL", "egl")
        patch.setenv("__EGL_VENDOR_LIBRARY_FILENAMES", "none.json")  # as on a machine without a driver
        with pytest.raises(es.EngineError, match=r"needs libEGL\.so and a driver \(apt install libegl1"):
            es.evaluate("run", video="robot.mp4")
    try:
        opengl_backend()
    except es.EngineError as error:
        if os.environ.get("ES_ENGINE_TEST_OPENGL"):
            raise
        pytest.skip(str(error))
    subprocess.run([sys.executable, "-c", FILM], check=True)  # a software driver can crash beside TensorFlow
    rate, frames = read("robot.mp4")
    assert (rate, len(frames), frames[0].std() > 5) == (25, 4, True)


def test_a_run_on_a_local_function_is_evaluated_when_given_the_function():
    def make():
        return gymnasium.make("CartPole-v1", max_episode_steps=5)

    es.train(make, **TINY, out="run")
    assert es.evaluate("run", env=make, episodes=3)["returns"] == [5, 5, 5]
