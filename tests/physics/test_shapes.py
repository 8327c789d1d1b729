"""The contacts of boxes, cylinders and ellipsoids, and steps with them, against MuJoCo's."""

from pathlib import Path

import mujoco
import numpy as np
import pytest

from es_engine.references import load_module
from es_engine.rollouts.simd.agreement import RecordedSteps, random_steps, simulated_results, step_errors
from es_engine.rollouts.simd.choice import simd_fallback_reason
from es_engine.rollouts.simd.model import read_model
from es_engine.rollouts.simd.task import SimdTask
from es_native.physics.kinematics import BodyFrame
from es_native.physics.proximity import pair_contacts
from es_native.physics.spatial import array, zeros

step_tests = load_module(str(Path(__file__).with_name("test_steps.py")))

pytestmark = pytest.mark.skipif(mujoco.mj_version() < 4_001_000, reason="an older MuJoCo has other contacts for boxes")

PAIRS = [
    ("plane", "box"),
    ("plane", "cylinder"),
    ("plane", "ellipsoid"),
    ("box", "sphere"),
    ("box", "capsule"),
    ("box", "box"),
]
FLOOR_ONLY = 'contype="0" conaffinity="2"'
STEP = '<geom type="box" size=".3 .2 .1" pos="0 0 -.1"/>'
PLANE = '<geom type="plane" size="5 5 1"/>'
SPARE_BODY = '<body pos="0 0 1"><joint/><joint axis="1 0 0"/><geom size=".1"/></body>'  # Humanoid's task reads qpos[2]
# What stands still, the height of a body that rests on it, and that body's geom.
RESTING = {
    "box on a box": (STEP, 0.05, 'type="box" size=".1 .08 .05"'),
    "box over two edges": (STEP, 0.05, 'type="box" size=".1 .3 .05" euler="0 0 20"'),
    "box on a large box": ('<geom type="box" size="50 50 1" pos="20 0 -1"/>', 0.05, 'type="box" size=".1 .08 .05"'),
    "box against a wall": (
        PLANE + '<geom type="box" size=".1 .5 .5" pos=".2 0 0"/>',
        0.05,
        'type="box" size=".1 .08 .05"',
    ),
    "capsule on a box": (STEP, 0.05, 'type="capsule" size=".05 .1" euler="0 90 0"'),
    "capsule over two edges": (STEP, 0.05, 'type="capsule" size=".05 .3" euler="90 10 0"'),
    "cylinder on its end": (PLANE, 0.05, 'type="cylinder" size=".1 .05"'),
    "cylinder on its side": (PLANE, 0.1, 'type="cylinder" size=".1 .05" euler="90 0 0"'),
}


def cases(quick, slow):
    return [*quick, *(pytest.param(each, marks=pytest.mark.slow) for each in slow)]


def numbers(rng, low, high, count):
    return " ".join(map(str, rng.uniform(low, high, count)))


def random_geom(rng, kind, attributes=""):
    return (
        f'<geom type="{kind}" size="{numbers(rng, 0.04, 0.2, 3)}" quat="{numbers(rng, -1, 1, 4)}" '
        f'margin="{rng.choice([0, 0.01])}" condim="{rng.choice([1, 3])}" friction="{rng.uniform(0.3, 1.2)}" '
        f"{attributes}/>"
    )


def random_scene(seed):
    """A box with a driven limb, and a loose box, on a slope with a block. Every kind of pair is there."""
    rng = np.random.default_rng(seed)
    return f"""
    <mujoco>
      <option timestep="0.004" integrator="{rng.choice(["Euler", "RK4"])}"/>
      <worldbody>
        <geom type="plane" size="5 5 1" euler="{numbers(rng, -20, 20, 3)}" contype="3" condim="1"/>
        {random_geom(rng, "box", 'pos="0.2 0 0"')}
        <body pos="0 0 0.22">
          <freejoint/>{random_geom(rng, "box", 'name="trunk"')}
          {random_geom(rng, "cylinder", FLOOR_ONLY + ' pos="-.1 0 -.1"')}
          <body pos="0.1 0.1 0">
            <joint name="hip" axis="{numbers(rng, -1, 1, 3)}" armature="0.05"/>
            {random_geom(rng, "capsule", 'name="limb"')}
            {random_geom(rng, "ellipsoid", FLOOR_ONLY + ' pos="0 .1 -.1"')}
          </body>
        </body>
        <body pos="0.2 -0.1 0.3">
          <freejoint/>{random_geom(rng, "box", 'name="loose"')}{random_geom(rng, "sphere", 'pos="0 .05 -.1"')}
        </body>
      </worldbody>
      <contact><pair geom1="loose" geom2="trunk"/><pair geom1="loose" geom2="limb"/></contact>
      <actuator><motor joint="hip" gear="10" ctrlrange="-1 1"/></actuator>
    </mujoco>"""


def resting_scene(name):
    """Gravity leans towards x, and a motor turns a wheel in the body, which rocks it."""
    support, height, geom = RESTING[name]
    return f"""
    <mujoco>
      <option gravity="1 0 -9.81"/>
      <worldbody>
        {support}
        <body pos="0 0 {height}">
          <freejoint/><geom {geom}/>
          <body><joint name="wheel" axis="1 2 3"/><geom size=".05" contype="0" conaffinity="0"/></body>
        </body>
      </worldbody>
      <actuator><motor joint="wheel" gear="0.3" ctrlrange="-1 1"/></actuator>
    </mujoco>"""


def errors_in_float32(env, count, episode_steps):
    steps = random_steps(env, count, episode_steps)
    return step_errors(simulated_results(SimdTask(env), steps, 8), steps.results, 1e-3)


def nearly_aligned(rng, fixed, moving):
    """An orientation of the body in which geoms with these quaternions nearly lie flat on each other, as at rest."""
    quaternion = fixed.copy()
    mujoco.mju_quatIntegrate(quaternion, np.eye(3)[2], rng.choice([0, rng.uniform(0, 2 * np.pi)]))
    mujoco.mju_quatIntegrate(quaternion, np.eye(3)[rng.integers(3)], rng.integers(4) * np.pi / 2)
    mujoco.mju_quatIntegrate(quaternion, rng.normal(size=3), 10 ** rng.uniform(-4, -1))
    mujoco.mju_mulQuat(quaternion, quaternion.copy(), moving * [1, -1, -1, -1])
    return quaternion


def contacts_of_both(model, data, pair):
    """Our contacts and MuJoCo's, with a row for each: the distance, the point, the normal and the first tangent."""
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    poses = zip(data.xpos.tolist(), data.xmat.reshape(-1, 3, 3).tolist(), strict=True)
    frames = [BodyFrame(zeros(3), array(position), array(rotation)) for position, rotation in poses]
    ours = [each for each in pair_contacts(pair, frames) if each.distance < pair.softness.margin]
    found = [[each.distance, *each.point, *each.normal, *each.tangent] for each in ours]
    expected = [[each.dist, *each.pos, *each.frame[:6]] for each in data.contact]
    return np.array(found), np.array(expected)


@pytest.mark.parametrize("is_aligned", [False, True])
@pytest.mark.parametrize(("fixed", "moving"), PAIRS)
def test_the_contacts_are_those_of_mujoco(fixed, moving, is_aligned):
    rng = np.random.default_rng(0)
    touching = 0
    for _ in range(20):
        body = f"<body><freejoint/>{random_geom(rng, moving)}</body>"
        model = mujoco.MjModel.from_xml_string(
            f"<mujoco><worldbody>{random_geom(rng, fixed)}{body}</worldbody></mujoco>"
        )
        data = mujoco.MjData(model)
        (pair,) = read_model(model).pairs
        for _ in range(25):
            data.qpos[:3] = rng.uniform(-0.25, 0.25, 3)
            data.qpos[3:] = nearly_aligned(rng, *model.geom_quat) if is_aligned else rng.normal(size=4)
            found, expected = contacts_of_both(model, data, pair)
            assert len(found) == len(expected)
            if len(expected):
                touching += 1
                differences = np.abs(found[:, None] - expected).max(axis=2)  # the order may differ
                assert differences.min(axis=0).max() < 1e-9
                assert differences.min(axis=1).max() < 1e-9
    assert touching > 150


@pytest.mark.parametrize("seed", cases([0], range(1, 6)))
def test_random_scenes_agree_in_float64(seed, model_file):
    env = step_tests.any_robot(model_file(random_scene(seed)))
    assert step_tests.errors_in_float64(env, 400, 50).max() < 1e-9
    assert step_tests.fraction_with_contact(env) > 0.2


@pytest.mark.parametrize("seed", cases([0], [1, 2]))
def test_random_scenes_are_close_in_float32(seed, model_file):
    env = step_tests.any_robot(model_file(random_scene(seed)))
    errors = errors_in_float32(env, 400, 50)
    assert np.median(errors) < 1e-4
    assert np.percentile(errors, 95) < 1e-2
    assert simd_fallback_reason(env, print) is None


@pytest.mark.parametrize("name", cases(list(RESTING)[:1], list(RESTING)[1:]))
def test_bodies_at_rest_agree(name, model_file):
    env = step_tests.any_robot(model_file(resting_scene(name)), reset_noise_scale=0.002)
    assert step_tests.errors_in_float64(env, 300, 150).max() < 1e-9
    assert step_tests.fraction_with_contact(env) > 0.5
    assert np.percentile(errors_in_float32(env, 300, 150), 95) < 1e-2
    assert simd_fallback_reason(env, print) is None


@pytest.mark.parametrize("geom", ['type="box" size=".1 .2 .05"', 'type="capsule" size=".05 .1" euler="0 90 0"'])
def test_a_body_that_cannot_turn_slides_along_a_box_of_its_own_width(geom, model_file):
    path = model_file(f"""
        <mujoco>
          <worldbody>
            {STEP}
            <body pos=".2 0 .049"><joint name="x" type="slide" axis="1 0 0"/><joint type="slide"/><geom {geom}/></body>
            {SPARE_BODY}
          </worldbody>
          <actuator><motor joint="x" gear="100" ctrlrange="-1 1"/></actuator>
        </mujoco>""")
    env = step_tests.any_robot(path, reset_noise_scale=0.02, include_qfrc_actuator_in_observation=False)
    assert step_tests.errors_in_float64(env, 200, 25).max() < 1e-9
    assert step_tests.fraction_with_contact(env) > 0.2
    assert np.percentile(errors_in_float32(env, 200, 25), 95) < 1e-2


def test_a_box_that_only_turns_finds_what_is_in_its_way(model_file):
    path = model_file(f"""
        <mujoco>
          <worldbody>
            <geom size=".05" pos=".2 .15 0"/><geom type="capsule" size=".05 .1" pos=".2 -.15 0" euler="10 10 0"/>
            <body>
              <inertial pos=".1 0 0" mass="2" diaginertia=".1 .1 .1"/>
              <joint name="turn"/><geom type="box" size=".3 .02 .05"/>
            </body>
            {SPARE_BODY}
          </worldbody>
          <actuator><motor joint="turn" gear="30" ctrlrange="-1 1"/></actuator>
        </mujoco>""")
    env = step_tests.any_robot(path, frame_skip=20, include_qfrc_actuator_in_observation=False)
    assert step_tests.errors_in_float64(env, 100, 25).max() < 1e-9
    assert step_tests.fraction_with_contact(env) > 0.2


@pytest.mark.parametrize("width", cases([8], [4, 16]))
def test_a_lane_does_not_depend_on_its_neighbours_or_the_width(width, model_file):
    env = step_tests.any_robot(model_file(random_scene(0)), reset_noise_scale=0.3, frame_skip=10)
    task = SimdTask(env)
    steps = random_steps(env, 400, 50)
    expected = simulated_results(task, steps, 8)
    order = np.random.default_rng(0).permutation(400)
    shuffled = simulated_results(task, RecordedSteps(*(column[order] for column in steps)), width)
    assert shuffled.tobytes() == expected[order].tobytes()
