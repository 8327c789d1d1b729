"""`es.evaluate` and `es-eval`, and their videos."""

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
RECORD_ROBOT = """
import os, es_engine as es
before = dict(os.environ)
es.evaluate("run", episodes=1, video="robot.mp4")
assert os.environ.get("MUJOCO_GL") == before.get("MUJOCO_GL")
"""


def read_video(path):
    """The frames a second, and the frames."""
    reader = imageio_ffmpeg.read_frames(str(path), output_params=["-fps_mode", "passthrough"])
    header = next(reader)
    width, height = header["size"]
    frames = [np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader]
    return header["fps"], frames


def test_the_video_shows_the_first_episode_that_was_measured(cli):
    es.train("CartPole-v1", **TINY, rollout={"max_steps": 12}, out="run")
    done = cli("es-eval", "run", "--episodes", 2, "--seed", 4, "--video", "videos/a b.mp4", "--json")
    assert done.stderr == ""
    report = json.loads(done.stdout)
    assert report == es.evaluate("run", episodes=2, seed=4)
    fps, frames = read_video("videos/a b.mp4")
    assert fps == 50
    assert len(frames) == report["returns"][0] + 1  # CartPole pays 1 a step, and the reset has a frame too

    env = gymnasium.make("CartPole-v1", render_mode="rgb_array")
    policy = es.load_policy("run")
    observation, _ = env.reset(seed=4)
    start = env.render()
    for _ in frames[1:]:
        observation = env.step(policy.act(observation))[0]
    end = env.unwrapped.render()
    last_frame = frames[-1].astype(int)
    assert np.abs(last_frame - end).mean() < np.abs(last_frame - start).mean()


@pytest.mark.parametrize("name", ["lamp.gif", "-lamp:.MP4"])
def test_an_environment_without_a_render_mode_argument_is_recorded(dials, name):
    es.train(f"{dials}:Lamp", **TINY, out="run")
    es.evaluate("run", episodes=1, video=name)
    _, frames = read_video(Path(name).absolute())
    assert [frame[10, 10, 0] for frame in frames] == pytest.approx([0, 40, 80, 120, 160, 200], abs=4)
    assert sorted(os.listdir()) == sorted(["run", name])


@pytest.mark.parametrize(("name", "message"), [("old.gif", "no video of .*Dial: it has no render"), ("old.avi", "mp4")])
def test_an_impossible_video_is_refused_and_the_old_file_stays(dials, name, message):
    es.train(f"{dials}:Dial", **TINY, out="run")
    Path(name).write_text("old")
    with pytest.raises(es.UsageError, match=message):
        es.evaluate("run", video=name)
    assert Path(name).read_text() == "old"


def test_mujoco_is_recorded_in_its_own_time_or_the_missing_library_is_named(monkeypatch):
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
    subprocess.run([sys.executable, "-c", RECORD_ROBOT], check=True)  # a software driver can crash beside TensorFlow
    fps, frames = read_video("robot.mp4")
    assert fps == 25
    assert len(frames) == 4
    assert frames[0].std() > 5  # the frame is not blank


def test_a_missing_pygame_names_the_extra_that_brings_it(monkeypatch):
    es.train("CartPole-v1", **TINY, out="run")
    monkeypatch.setitem(sys.modules, "pygame", None)  # Python then refuses to import it
    with pytest.raises(es.UsageError, match=r"needs pygame.*es-engine\[video\]"):
        es.evaluate("run", video="cartpole.mp4")


def test_a_run_on_a_local_function_is_evaluated_when_given_the_function():
    def make():
        return gymnasium.make("CartPole-v1", max_episode_steps=5)

    es.train(make, **TINY, out="run")
    assert es.evaluate("run", env=make, episodes=3)["returns"] == [5, 5, 5]
