"""Steps of the compiled function against `mj_step`, where each lane may have a model of its own."""

import copy
from pathlib import Path

import mujoco
import numpy as np
import pytest

from es_engine.references import load_module
from es_engine.rollouts.simd.agreement import step_errors
from es_engine.rollouts.simd.model import read_model
from es_engine.rollouts.simd.support import missing_features
from es_native.physics.tracing import Kind

single_steps = load_module(str(Path(__file__).with_name("single_steps.py")))

OBSERVED = ("qpos", "qvel", "actuator_force", "qfrc_actuator", "qfrc_constraint", "cinert", "cvel")
# The fields of a group get the same factors.
GROUPS = [
    ("body_mass", "body_inertia"),
    ("actuator_gainprm", "actuator_biasprm"),
    ("geom_friction",),
    ("pair_friction",),
    ("dof_damping",),
    ("dof_armature",),
    ("dof_frictionloss",),
]
VARIED = [field for group in GROUPS for field in group] + ["body_invweight0", "dof_invweight0"]
FLAGS = [
    *"constraint frictionloss limit contact spring damper gravity clampctrl filterparent actuation refsafe".split(),  # noqa: SIM905
    "eulerdamp",
    "spring damper",
]
# Every flag changes this model's motion. The braces take its options.
ARM = """
    <mujoco>
      {}
      <default><joint axis="0 1 0" damping="0.5" stiffness="3" frictionloss="0.4" range="-8 8"/></default>
      <worldbody>
        <geom type="plane" size="1 1 1" solref="0.003 1"/>
        <body pos="0 0 0.06">
          <joint name="shoulder" actuatorfrcrange="1 6"/><geom size="0.05" pos="0.1 0 0" solref="0.003 1"/>
          <body pos="0.1 0 0.09"><joint name="elbow"/><geom size="0.05" pos="0.02 0 0"/></body>
        </body>
      </worldbody>
      <actuator>
        <position joint="shoulder" kp="8" kv="1" ctrlrange="-1 1"/>
        <velocity joint="elbow" kv="2" forcerange="0.2 2" group="1"/>
      </actuator>
    </mujoco>"""


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def converging(text):
    model = mujoco.MjModel.from_xml_string(text)
    model.opt.tolerance = 0
    return model


def randomised(nominal, rng):
    model = copy.copy(nominal)
    for group in GROUPS:
        factors = rng.uniform(0.6, 1.5, len(getattr(model, group[0])))
        if group[0].startswith("dof_"):
            factors = factors[model.dof_jntid]
        for field in group:
            getattr(model, field).T[...] *= factors
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def errors(model, varied=()):
    assert missing_features(model) == []
    rng = np.random.default_rng(0)
    models = [randomised(model, rng) if varied else model for _ in range(96)]
    inputs, expected = single_steps.mujoco_steps(models, OBSERVED, rng)
    program = single_steps.program_of(model, OBSERVED, varied)
    return step_errors(single_steps.lane_steps(program, models, inputs), expected, 1e-3)


@pytest.mark.parametrize("seed", [100, *slow(*range(101, 106))])
def test_each_lane_agrees_with_its_own_model_in_float64(seed, random_model):
    assert errors(converging(random_model(seed)), VARIED).max() < 1e-9


@pytest.mark.parametrize("seed", [100, *slow(101, 102)])
def test_each_lane_is_close_to_its_own_model_in_float32_whatever_its_neighbours(seed, random_model):
    rng = np.random.default_rng(0)
    nominal = converging(random_model(seed))
    models = [randomised(nominal, rng) for _ in range(96)]
    inputs, expected = single_steps.mujoco_steps(models, OBSERVED, rng)
    program = single_steps.program_of(nominal, OBSERVED, VARIED, Kind.SINGLE)
    found = single_steps.lane_steps(program, models, inputs, 8)
    assert np.median(step_errors(found, expected, 1e-3)) < 1e-4
    assert np.percentile(step_errors(found, expected, 1e-3), 95) < 1e-2

    order = rng.permutation(96)
    shuffled = single_steps.lane_steps(program, [models[index] for index in order], inputs[order], 8)
    assert shuffled.tobytes() == found[order].tobytes()


def mujoco_results(model):
    return single_steps.mujoco_steps([model] * 8, OBSERVED, np.random.default_rng(0))[1]


@pytest.mark.parametrize("integrator", ["Euler", *slow("implicitfast")])
@pytest.mark.parametrize("flags", FLAGS)
def test_a_disable_flag_has_its_effect(flags, integrator):
    switches = " ".join(f'{flag}="disable"' for flag in flags.split())
    fluid = 'viscosity="0.5"' if integrator == "Euler" else ""
    model = converging(ARM.format(f'<option integrator="{integrator}" {fluid}><flag {switches}/></option>'))
    assert errors(model).max() < 1e-9
    without_flags = converging(ARM.format(f'<option integrator="{integrator}" {fluid}/>'))
    has_effect = flags != "eulerdamp" or integrator == "Euler"
    assert np.allclose(mujoco_results(model), mujoco_results(without_flags)) != has_effect


def test_a_disabled_group_of_actuators_keeps_only_its_force_range():
    assert errors(converging(ARM.format('<option integrator="implicitfast" actuatorgroupdisable="1"/>'))).max() < 1e-9


def test_implicitfast_damps_the_tumbling_of_a_free_body():
    model = converging("""
        <mujoco>
          <option integrator="implicitfast" timestep="0.01"/>
          <worldbody>
            <geom type="plane" size="1 1 1"/>
            <body pos="0 0 0.1">
              <joint type="free" armature="0.01" damping="0.1"/><geom type="capsule" size="0.05 0.2" pos="0.1 0 0.1"/>
              <body pos="0 0.2 0"><geom size="0.08"/></body>
            </body>
          </worldbody>
        </mujoco>""")
    assert errors(model, VARIED).max() < 1e-9


def test_only_the_entries_that_matter_are_parameters():
    model = converging("""
        <mujoco><worldbody>
          <geom type="plane" size="1 1 1" friction="0.5" priority="1"/>
          <body><joint/><joint axis="1 0 0" damping="1" range="0 1"/><geom size="0.1"/></body>
        </worldbody></mujoco>""")
    assert read_model(model).parameters == ()
    found = read_model(model, ["body_mass", "dof_damping", "dof_invweight0", "geom_friction"]).parameters
    assert found == (("body_mass", 1), ("dof_damping", 1), ("dof_invweight0", 1), ("geom_friction", 0))


def test_a_pair_that_moves_as_one_exerts_no_force():
    model = converging("""
        <mujoco>
          <default><geom size="0.1"/></default>
          <worldbody>
            <geom name="a"/><geom name="b" pos="0.1 0 0"/>
            <body pos="0 0 1"><joint axis="0 1 0"/><geom name="c"/><geom name="d" pos="0.1 0 0"/></body>
          </worldbody>
          <contact><pair geom1="a" geom2="b"/><pair geom1="c" geom2="d"/></contact>
          <sensor><contact geom1="c"/></sensor>
        </mujoco>""")
    assert errors(model).max() < 1e-9
    assert "moves as one" in missing_features(model, sensors=[0])[0]  # MuJoCo counts its contact


def test_two_pairs_of_the_same_geoms_are_refused():
    model = converging("""
        <mujoco>
          <worldbody><geom name="a" size="1"/><body><joint/><geom name="b" size="1"/></body></worldbody>
          <contact><pair geom1="a" geom2="b"/><pair geom1="b" geom2="a" condim="1"/></contact>
        </mujoco>""")
    assert "several explicit pairs of the same geoms" in missing_features(model)[0]
