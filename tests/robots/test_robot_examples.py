"""The examples of `es.Robot`, and the quadruped's tutorial."""

import ctypes
import re
import subprocess
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest

import es_engine as es
from es_engine.references import load_reference


@pytest.mark.slow
def test_the_cheetah_is_gymnasiums(repository):
    ours = es.make_vec(load_reference(f"{repository}/examples/cheetah.py:cheetah"), 16, physics="simd")
    stock = es.make_vec("HalfCheetah-v5", 16, physics="simd")
    assert ours.single_action_space == gymnasium.make("HalfCheetah-v5").action_space
    ours.reset(seed=0)
    stock.set_state(ours.qpos, ours.qvel)
    for actions in np.random.default_rng(0).uniform(-1, 1, (3, 16, 6)):
        found, expected = ours.step(actions), stock.step(actions)
        np.testing.assert_allclose(found[0], expected[0], atol=1e-3)
        np.testing.assert_allclose(found[1], expected[1], atol=1e-4)


def walk_with_controller(controller, model, speed):
    """Drive plain MuJoCo with the C code for ten seconds, and return the mean speed."""
    data = mujoco.MjData(model)
    data.qpos[7:] = model.actuator_ctrlrange.mean(axis=1)
    mujoco.mj_forward(model, data)
    targets = np.zeros(12, np.float32)
    controller.controller_start()
    for _ in range(500):
        readings = np.concatenate([data.qpos[7:], data.qvel[6:], data.sensordata], dtype=np.float32)
        assert controller.controller_step(readings.ctypes, ctypes.c_float(speed), targets.ctypes)
        data.ctrl = targets
        mujoco.mj_step(model, data, 4)
    return data.qpos[0] / data.time


@pytest.mark.slow
def test_the_tutorial_ends_with_a_controller_that_walks(cli, repository):
    Path("examples").symlink_to(repository / "examples")
    page = (repository / "docs/quadruped.md").read_text()
    for command in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        if command.startswith("es-"):
            cli(*command.split(), seconds=900)
        else:
            subprocess.run(command.split(), check=True)
    for name in ("walk.mp4", "mass.png", "curves.png", "controller.o"):
        assert Path(name).stat().st_size

    build = "cc -shared -fPIC -Wall -Werror -I. examples/quadruped/controller.c -o controller.so -lm"
    subprocess.run(build.split(), check=True)
    controller = ctypes.CDLL(str(Path("controller.so").resolve()))
    model = mujoco.MjModel.from_xml_path("examples/quadruped/quadruped.xml")
    for speed in (0.3, 0.65, 1.0):
        assert walk_with_controller(controller, model, speed) == pytest.approx(speed, abs=0.15)
