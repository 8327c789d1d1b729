"""Sensors and derived fields of the SIMD simulator against MuJoCo's, from the same states."""

import copy
import itertools
import re
from pathlib import Path

import mujoco
import numpy as np
import pytest

from es_engine.references import load_module
from es_engine.rollouts.simd.agreement import step_errors
from es_engine.rollouts.simd.support import missing_features
from es_native.physics.program import trace_step
from es_native.physics.simplification import simplified
from es_native.physics.sites import ZONE_SHAPES, Zone
from es_native.physics.spatial import array
from es_native.physics.tracing import Kind
from es_native.physics.zones import ray_meets

single_steps = load_module(str(Path(__file__).with_name("single_steps.py")))

FIELDS = ["xquat", "xmat", "site_xpos", "site_xmat", "subtree_com", "sensordata"]
FRAME_SENSORS = ["framepos", "framequat", "framexaxis", "frameyaxis", "framezaxis", "framelinvel", "frameangvel"]
SITE_SENSORS = ["gyro", "velocimeter", "accelerometer", "touch"]
# Some entries never vary, such as the velocity between two frames of one body. Their rounding errors need a scale.
LEAST_STD = {Kind.DOUBLE: 1e-3, Kind.SINGLE: 0.02}
BALL = """
<mujoco>
  <option>{flag}</option>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 1" {floor}/><site name="world"/>
    <body name="ball" pos="0 0 0.1"><freejoint/><geom name="ball" size="0.1"/><site name="s"/><camera name="c"/></body>
  </worldbody>
  <sensor>{sensors}</sensor>
</mujoco>"""


def ball(sensors, flag="", floor=""):
    return mujoco.MjModel.from_xml_string(BALL.format(sensors=sensors, flag=flag, floor=floor))


def with_sensors(text, seed):
    """A random model with a site on each named body, and with every kind of sensor."""
    rng = np.random.default_rng(seed)
    shapes = itertools.cycle(rng.permutation(ZONE_SHAPES))
    geom_numbers = itertools.count()

    def numbers(low, high, count):
        return " ".join(map(str, rng.uniform(low, high, count)))

    def add_site(body):
        pose = f'pos="{numbers(-0.05, 0.05, 3)}" quat="{numbers(-1, 1, 4)}"'
        return f'{body[0]}<site name="{body[1]}" type="{next(shapes)}" size="{numbers(0.05, 0.2, 3)}" {pose}/>'

    free_bodies = re.findall(r'<body name="(\w+)"[^>]*><(?:freejoint|joint type="free")', text)
    text = text.replace("<body pos=", '<body name="fixed" pos=', 1)
    text = re.sub(r'<body name="(\w+)"[^>]*>', add_site, text)
    text = re.sub(r"<geom (?!name)", lambda _: f'<geom name="sensed{next(geom_numbers)}" ', text)
    text = re.sub(r' gap="[^"]*"', "", text)
    bodies = re.findall(r'<body name="(\w+)"', text)
    objects = {"body": bodies, "xbody": bodies, "site": bodies, "geom": re.findall(r'<geom name="(\w+)"', text)}

    def frame(role, kind):
        return f'{role}type="{kind}" {role}name="{rng.choice(objects[kind])}"'

    sensors = []
    for kind in objects:
        sensors += [f"<{name} {frame('obj', kind)}/>" for name in [*FRAME_SENSORS, "framelinacc", "frameangacc"]]
        other = rng.choice(list(objects))
        sensors += [f"<{name} {frame('obj', other)} {frame('ref', kind)}/>" for name in FRAME_SENSORS]
    for body in bodies:
        # The force that holds a free body is 0, so both simulators give only their rounding errors.
        names = SITE_SENSORS if body in free_bodies else [*SITE_SENSORS, "force", "torque"]
        sensors += [f'<{name} site="{body}" cutoff="{rng.choice([0, 0, 0, 3])}"/>' for name in names]
        sensors.append(f'<contact {rng.choice(["body1", "subtree1"])}="{body}" data="found"/>')
    for body in ["world", *bodies]:
        sensors += [f'<subtree{name} body="{body}"/>' for name in ("com", "linvel", "angmom")]
    for joint in re.findall(r'<joint name="(\w+)"', text):
        sensors += [f'<joint{name} joint="{joint}"/>' for name in ("pos", "vel", "actuatorfrc")]
    sensors.append(f'<contact geom1="{objects["geom"][0]}" subtree2="body1" reduce="mindist" data="found"/>')

    spec = mujoco.MjSpec.from_string(text.replace("</mujoco>", f"<sensor>{''.join(sensors)}</sensor></mujoco>"))
    for index, actuator in enumerate(spec.actuators):
        actuator.name = f"actuator{index}"
        for name in ("POS", "VEL", "FRC"):
            kind = getattr(mujoco.mjtSensor, f"mjSENS_ACTUATOR{name}")
            spec.add_sensor(type=kind, objtype=mujoco.mjtObj.mjOBJ_ACTUATOR, objname=actuator.name)
    model = spec.compile()
    model.opt.tolerance = 0
    assert missing_features(model, range(model.nsensor)) == []
    return model


def errors(model, precision, varied=()):
    """Of steps, and then of states that are only observed."""
    rng = np.random.default_rng(0)
    models = [copy.copy(model) for _ in range(96)]
    if varied:
        for each in models:
            factors = rng.uniform(0.6, 1.5, model.nbody)
            each.body_mass *= factors
            each.body_inertia *= factors[:, None]
            mujoco.mj_setConst(each, mujoco.MjData(each))
    program = single_steps.program_of(model, FIELDS, varied, precision)
    inputs, stepped = single_steps.mujoco_steps(models, FIELDS, rng)
    observed = single_steps.mujoco_observations(models, FIELDS, inputs)
    found = [single_steps.lane_steps(program, models, inputs, steps=steps) for steps in (True, False)]
    return step_errors(np.concatenate(found), np.concatenate([stepped, observed]), LEAST_STD[precision])


@pytest.mark.parametrize(
    ("seed", "integrator"),
    [
        (0, "RK4"),
        (1, "Euler"),
        pytest.param(6, "implicitfast", marks=pytest.mark.slow),
        *(pytest.param(seed, ["RK4", "Euler"][seed % 2], marks=pytest.mark.slow) for seed in range(2, 5)),
    ],
)
def test_every_sensor_agrees_in_float64(seed, integrator, random_model):
    text = re.sub(r'integrator="\w+"', f'integrator="{integrator}"', random_model(seed))
    if integrator == "implicitfast":
        text = re.sub(r' (density|viscosity)="[^"]*"', "", text)
    varied = ["body_mass", "body_invweight0", "dof_invweight0"] if seed % 3 == 1 else []
    assert errors(with_sensors(text, seed), Kind.DOUBLE, varied).max() < 1e-9


@pytest.mark.parametrize("seed", [8, pytest.param(9, marks=pytest.mark.slow)])
def test_every_sensor_is_close_in_float32(seed, random_model):
    found = errors(with_sensors(random_model(seed), seed), Kind.SINGLE)
    assert np.median(found) < 1e-4
    assert np.percentile(found, 95) < 1e-2


@pytest.mark.parametrize("seeds", [range(5), range(8, 10)], ids=["float64", "float32"])
def test_the_touch_sensors_of_those_models_feel_something(seeds, random_model):
    touches = []
    for seed in seeds:
        model = with_sensors(random_model(seed), seed)
        _, readings = single_steps.mujoco_steps([model] * 96, ["sensordata"], np.random.default_rng(0))
        is_touch = model.sensor_type == int(mujoco.mjtSensor.mjSENS_TOUCH)
        touches.append(readings[:, model.sensor_adr[is_touch]].any(axis=1))
    assert np.mean(touches) > 0.1


@pytest.mark.parametrize("shape", ZONE_SHAPES)
def test_a_ray_meets_a_zone_where_it_does_in_mujoco(shape):
    rng = np.random.default_rng(0)
    size = np.array([0.2, 0.3, 0.4])
    kind = getattr(mujoco.mjtGeom, f"mjGEOM_{shape.upper()}")
    hits = 0
    for direction in [*rng.normal(size=(300, 3)), *np.tile(np.eye(3), (50, 1))]:
        start = rng.uniform(-0.55, 0.55, 3)
        expected = mujoco.mju_rayGeom(np.zeros(3), np.eye(3).ravel(), size, start, direction, kind) >= 0
        assert ray_meets(Zone(shape, tuple(size)), array(start), array(direction)) == expected
        hits += expected
    assert 10 < hits < 300


def test_positions_keep_their_digits_far_from_the_origin():
    model = ball("""
        <subtreecom body="world"/><framepos objtype="site" objname="s"/><accelerometer site="s"/><touch site="s"/>
        <framepos objtype="geom" objname="ball" reftype="site" refname="s"/><subtreeangmom body="world"/>""")
    models = [model] * 16
    program = single_steps.program_of(model, FIELDS, ["body_mass"], Kind.SINGLE)
    near, _ = single_steps.mujoco_steps(models, FIELDS, np.random.default_rng(0))
    far = near + 1000 * np.eye(near.shape[1])[0]
    expected = [single_steps.mujoco_observations(models, FIELDS, inputs) for inputs in (far, near)]
    difference = single_steps.lane_steps(program, models, far) - single_steps.lane_steps(program, models, near)
    np.testing.assert_allclose(difference, expected[0] - expected[1], rtol=0, atol=1e-7)


def test_what_is_not_read_leaves_no_instructions():
    def instructions(model, fields):
        return len(simplified(trace_step(single_steps.program_of(model, fields))))

    sensed = ball('<touch site="s"/><force site="s"/><magnetometer site="s"/>')
    assert instructions(sensed, ["qpos"]) == instructions(ball(""), ["qpos"])


@pytest.mark.parametrize(
    ("sensor", "changes", "feature"),
    [
        ('<rangefinder site="s"/>', {}, "rangefinder sensors"),
        ('<gyro site="s" nsample="3" delay="0.004"/>', {}, "sensors with the attribute delay"),
        ('<gyro site="s" nsample="1" interval="0.01"/>', {}, "sensors with the attribute interval"),
        ('<framepos objtype="camera" objname="c"/>', {}, "sensors on a camera"),
        ('<force site="world"/>', {}, "force sensors on the world body"),
        ('<contact geom1="ball" data="dist"/>', {}, 'data other than "found"'),
        ('<contact geom1="ball"/>', {"floor": 'gap="0.01"'}, "together with a gap"),
        ('<gyro site="s"/>', {"flag": '<flag sensor="disable"/>'}, "a flag disables"),
    ],
)
def test_a_sensor_that_is_not_implemented_is_refused_when_it_is_read(sensor, changes, feature):
    model = ball(sensor, **changes)
    assert missing_features(model) == []
    assert f"{feature} (sensor 0)" in "; ".join(missing_features(model, [0]))
    with pytest.raises(ValueError, match="entry 0 of sensordata"):
        trace_step(single_steps.program_of(model, ["sensordata"]))
