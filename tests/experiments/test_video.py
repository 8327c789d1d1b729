"""`es.evaluate` and `es-eval`, and their videos."""

import contextlib
import itertools
import json
import os
import pty
import signal
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest

import es_engine as es
from es_engine.experiments import video_progress
from es_engine.experiments.opengl import opengl_backend
from es_engine.tensorflow_loader import keras

TINY = {"algorithm": "ars", "policy": "linear", "population": 2, "generations": 1, "eval_every": 0, "quiet": True}
CRASHES_IN_RENDER = """
import ctypes
from gymnasium.envs.classic_control import CartPoleEnv

class Crashing(CartPoleEnv):
    def render(self):
        ctypes.string_at(0)
"""
PRINTS_EVERYWHERE = """
import ctypes, os, time, gymnasium

def make(seconds=0):
    print("from Python")
    ctypes.CDLL(None).puts(b"from C")
    os.system("echo from a child")
    env = gymnasium.make("CartPole-v1", max_episode_steps=1)
    return gymnasium.wrappers.TransformReward(env, lambda reward: time.sleep(seconds) or reward)
"""
NOISE = """
import os, time, numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

class Noise(CartPoleEnv):
    frames = 0

    def __init__(self, render_mode=None, signal=0):
        super().__init__()
        self.signal = signal

    def step(self, action):
        return np.zeros(4, np.float32), 1.0, False, False, {}

    def render(self):
        self.frames += 1
        if self.signal and self.frames == 100:
            os.kill(os.getppid(), self.signal)  # The parent is the es-eval that the test has started.
            time.sleep(60)
        return self.np_random.integers(256, size=(64, 64, 3))
"""
ES_EVAL = Path(sys.executable).with_name("es-eval")


@pytest.fixture
def film_noise():
    """The arguments for filming a run of 400 steps over an older video."""
    Path("noise.py").write_text(NOISE)
    es.train("noise.py:Noise", **TINY, rollout={"max_steps": 400}, out="run")
    Path("videos").mkdir()
    Path("videos/old.mp4").write_text("old")
    return ["run", "--episodes=1", "--video=videos/old.mp4"]


def videos():
    return {path.name: path.read_bytes() for path in Path("videos").iterdir()}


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
@pytest.mark.slow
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


def test_a_missing_opengl_driver_is_named(monkeypatch):
    es.train("InvertedPendulum-v5", **TINY, compile=False, rollout={"max_steps": 3}, out="run")
    monkeypatch.setenv("MUJOCO_GL", "egl")
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_FILENAMES", "none.json")  # as on a machine without a driver
    with pytest.raises(es.EngineError, match=r"needs libEGL\.so and a driver \(apt install libegl1"):
        es.evaluate("run", video="robot.mp4")


@pytest.mark.filterwarnings("ignore:TensorFlow has started")
@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.slow
def test_mujoco_is_recorded_in_its_own_time_after_tensorflow_has_loaded(is_traced):
    try:
        opengl_backend()
    except es.EngineError as error:
        if os.environ.get("ES_ENGINE_TEST_OPENGL"):
            raise
        pytest.skip(str(error))
    layers = keras().layers
    model = keras().Sequential([keras().Input((4,)), layers.Dense(1), layers.Lambda(keras().ops.cos)])
    settings = TINY | {"policy": model if is_traced else "linear"}
    es.train("InvertedPendulum-v5", **settings, compile=False, rollout={"max_steps": 3}, out="run")
    backend = os.environ.get("MUJOCO_GL")
    es.evaluate("run", episodes=1, video="robot.mp4", env_args={"width": 128, "height": 96})
    assert os.environ.get("MUJOCO_GL") == backend
    fps, frames = read_video("robot.mp4")
    assert fps == 25
    assert len(frames) == 4
    assert frames[0].std() > 5  # the frame is not blank
    assert (frames[0] != frames[-1]).any()


def test_a_crash_in_render_is_an_error_and_leaves_no_file():
    Path("crashing.py").write_text(CRASHES_IN_RENDER)
    es.train("crashing.py:Crashing", **TINY, out="run")
    with pytest.raises(es.EngineError, match="rendering the episode with seed 5"):
        es.evaluate("run", seed=5, video="videos/crash.mp4")
    assert os.listdir("videos") == []


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15), (signal.SIGKILL, -9)])
@pytest.mark.slow
def test_a_signal_leaves_only_the_older_video(cli, film_noise, number, status):
    cli("es-eval", *film_noise, f"--env-arg=signal={int(number)}", status=status)
    assert videos() == {"old.mp4": b"old"}


def test_a_write_that_fails_is_one_message_and_leaves_only_the_older_video(film_noise):
    command = ["bash", "-c", 'ulimit -f 100; exec "$@"', "bash", ES_EVAL, *film_noise]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1
    assert "error: FFmpeg could not write" in done.stderr
    assert "Traceback" not in done.stderr
    assert videos() == {"old.mp4": b"old"}


def test_a_python_without_memfd_create_can_film(cli, film_noise):
    """That of conda-forge has none."""
    Path("noise.py").write_text(NOISE + "vars(os).pop('memfd_create', None)")
    cli("es-eval", *film_noise)
    assert videos()["old.mp4"][4:8] == b"ftyp"


def test_a_terminal_shows_the_progress_in_one_line_that_is_erased(film_noise):
    screen, terminal = pty.openpty()
    shown = b""
    with subprocess.Popen([ES_EVAL, *film_noise], stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as reader:  # Linux ends with an error.
            while part := reader.read(1000):
                shown += part
    assert process.returncode == 0
    assert shown.startswith(b"\r\x1b[KFilming: step 1 of 400, ")
    assert shown.endswith(b"\r\x1b[K")
    assert b"\n" not in shown


def test_a_log_gets_a_line_of_progress_now_and_then(monkeypatch, capsys):
    monkeypatch.setattr(video_progress, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    progress = video_progress.VideoProgress(25)
    for step in range(26):  # Each takes a second.
        progress.show(step)
    progress.clear()
    assert capsys.readouterr().err == "Filming: step 10 of 25, 15.0s left\nFilming: step 20 of 25, 5.0s left\n"


def test_a_missing_pygame_names_the_extra_that_brings_it(monkeypatch, tmp_path):
    es.train("CartPole-v1", **TINY, out="run")
    Path("pygame.py").write_text("raise ModuleNotFoundError(name='pygame')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(es.UsageError, match=r"needs pygame.*es-engine\[video\]"):
        es.evaluate("run", video="cartpole.mp4")


def test_a_run_on_a_local_function_is_evaluated_when_given_the_function():
    lock = threading.Lock()  # It cannot be pickled.

    def make():
        with lock:
            return gymnasium.make("CartPole-v1", max_episode_steps=5)

    es.train(make, **TINY, out="run")
    assert es.evaluate("run", env=make, episodes=3, video="local.gif")["returns"] == [5, 5, 5]
    assert len(read_video("local.gif")[1]) == 6


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "ranks"), [([], None), (["--workers", 2], None), ([], 2)])
def test_json_is_alone_on_standard_output(cli, flags, ranks):
    Path("printing.py").write_text(PRINTS_EVERYWHERE)
    es.train("printing.py:make", **TINY, out="run")
    done = cli("es-eval", "run", "--json", "--env-arg", "seconds=0.02", *flags, ranks=ranks)
    assert json.loads(done.stdout)["return_mean"] == 1
    assert {"from Python", "from C", "from a child"} <= set(done.stderr.splitlines())
