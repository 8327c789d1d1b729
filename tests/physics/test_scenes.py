"""Everyday scenes as an `es.Robot`: they must pass the comparison at the start, and then step as in MuJoCo."""

import dataclasses

import mujoco
import numpy as np
import pytest

import es_engine as es
from es_engine.rollouts.simd.agreement import step_errors

pytestmark = pytest.mark.skipif(mujoco.mj_version() < 4_001_000, reason="an older MuJoCo has other contacts for boxes")

FRAME_SKIP = 4
SCENE = """
<mujoco>
  <worldbody>
    <geom type="plane" size="5 5 1"/>
    <body pos="1 1 1">
      <joint name="arm" axis="0 1 0" damping="0.1"/>
      <geom type="capsule" size=".02" fromto="0 0 0 0 0 -.3" contype="0" conaffinity="0"/>
    </body>
    {things}
  </worldbody>
  <actuator><motor joint="arm" ctrlrange="-1 1"/></actuator>
  <sensor><accelerometer site="s"/><force site="s"/><touch site="s"/></sensor>
</mujoco>"""
SITE = '<site name="s" size="1"/>'
PIER = '<geom type="box" size=".05 .1 .1" pos="{} 0 .1"/>'


def box(height, size, site=""):
    return f'<body pos="0 0 {height}"><freejoint/><geom type="box" size="{size}"/>{site}</body>'


THINGS = {  # All start exactly at rest, and only just touch.
    "heavy box": box(0.3, ".3 .3 .3", SITE),
    "bridge": PIER.format(-0.15) + PIER.format(0.15) + box(0.22, ".2 .05 .02", SITE),
    "stack": box(0.05, ".05 .05 .05") + box(0.15, ".05 .05 .05", SITE),
}


def reset(data, state, random):
    pass


def observe(data, state, observation):
    observation[:7] = data.sensordata
    observation[7:] = data.cfrc_ext[2]


def observe_velocities(data, state, observation):
    observation[:] = data.qvel


def reward(data, state, action):
    return 0.0, False


@pytest.fixture
def scene(model_file):
    """`scene(things)` is a robot with one arm, which reads the forces on the things beside it."""

    def robot(things):
        path = model_file(SCENE.format(things=things))
        return es.Robot(path, reset=reset, observe=observe, reward=reward, observation_size=13, frame_skip=FRAME_SKIP)

    return robot


def velocity_errors(robot, model, steps):
    """Of single steps along MuJoCo's episodes, which start at random around the model's own pose."""
    rng = np.random.default_rng(0)
    envs = es.make_vec(robot, 32, physics="simd")
    episodes = [mujoco.MjData(model) for _ in range(envs.num_envs)]
    for data in episodes:
        mujoco.mj_integratePos(model, data.qpos, rng.normal(0, 0.01, model.nv), 1.0)
    found = []
    expected = []
    for actions in rng.uniform(-1, 1, (steps, envs.num_envs, 1)):
        envs.set_state([data.qpos for data in episodes], [data.qvel for data in episodes])
        envs.step(actions)
        found += list(envs.qvel)
        for data, action in zip(episodes, actions, strict=True):
            data.ctrl = action
            mujoco.mj_step(model, data, FRAME_SKIP)
            expected.append(data.qvel.copy())
    return step_errors(np.array(found), np.array(expected), 0.02)


@pytest.mark.parametrize("name", ["heavy box", "bridge", pytest.param("stack", marks=pytest.mark.slow)])
def test_a_robot_beside_things_at_rest_runs_in_the_lanes(name, scene):
    assert es.make_vec(scene(THINGS[name])).physics == "simd"


@pytest.mark.parametrize("field", ["qvel", "sensordata", "cfrc_ext"])
def test_other_physics_is_noticed_beside_a_heavy_box(field, scene, monkeypatch):
    compute_forces = mujoco.mj_rnePostConstraint

    def changed(model, data):
        compute_forces(model, data)
        getattr(data, field)[...] *= 1.01

    monkeypatch.setattr(mujoco, "mj_rnePostConstraint", changed)
    with pytest.raises(es.UsageError, match="disagree with the installed MuJoCo"):
        es.make_vec(scene(THINGS["heavy box"]), physics="simd")


def test_a_box_that_rocks_on_two_edges_has_the_contacts_of_mujoco(scene):
    """It stays close to the tilt at which a contact between faces turns into one between edges."""
    robot = scene(THINGS["bridge"])
    errors = velocity_errors(robot, mujoco.MjModel.from_xml_path(robot.model), steps=150)
    assert np.percentile(errors, 99.7) < 2e-3


def test_a_seesaw_bounces_off_the_floor(scene):
    """Its centre of mass cannot move, so MuJoCo gives its contacts no softness."""
    plank = '<geom type="box" size=".3 .05 .01"/>'
    hinge = '<joint axis="0 1 0" stiffness="20" springref="12"/>'
    robot = scene(f'<body pos="0 0 .1">{hinge}{plank}{SITE}</body>')
    without_forces = dataclasses.replace(robot, observe=observe_velocities, observation_size=2)
    model = mujoco.MjModel.from_xml_path(robot.model)
    model.body_invweight0[2, 0] = 1e-7  # At exactly 0, MuJoCo's own rounding changes a bounce by up to 5%.
    assert np.percentile(velocity_errors(without_forces, model, steps=60), 99.7) < 2e-3


def test_an_actuator_with_two_controls_runs_on_mujoco(model_file):
    def read_motor(data, state, observation):
        observation[0] = data.actuator("motor").ctrl[0]
        observation[1] = data.actuator("motor").force[0]

    text = SCENE.format(things=SITE).replace("<motor", '<pid joint="arm" kp="2"/><motor name="motor"')
    robot = es.Robot(model_file(text), reset=reset, observe=read_motor, reward=reward, observation_size=2)
    with pytest.warns(RuntimeWarning, match="gaintype pid"):
        envs = es.make_vec(robot)
    envs.reset(seed=0)
    assert envs.step([[0.125, 0.25, 0.5]])[0].tolist() == [[0.5, 0.5]]
