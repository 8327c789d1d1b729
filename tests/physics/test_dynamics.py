"""Steps of the compiled function against `mj_step`, where each lane may have a model of its own."""

import copy
import ctypes

import mujoco
import numpy as np
import pytest

from es_engine.rollouts.simd.agreement import step_errors
from es_engine.rollouts.simd.model import read_model
from es_native.addresses import aligned_zeros
from es_native.physics.compiler import compiled
from es_native.physics.program import LIVE, STEPS, Program
from es_native.physics.task import Probe, TaskSpec
from es_native.physics.tracing import Kind
from es_native.tasks.robot import PLAIN

FRAMES = 2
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


def mujoco_steps(models, rng):
    """For each model, a step some way into a random episode: its qpos, qvel and ctrl, and the observed fields."""
    inputs = []
    results = []
    for model in models:
        data = mujoco.MjData(model)
        mujoco.mj_integratePos(model, data.qpos, rng.uniform(-0.2, 0.2, model.nv), 1.0)
        for _ in range(rng.integers(1, 25)):
            data.ctrl = rng.uniform(-1.3, 1.3, model.nu)
            before = np.concatenate([data.qpos, data.qvel, data.ctrl])
            mujoco.mj_step(model, data, FRAMES)
        inputs.append(before)
        results.append(np.concatenate([getattr(data, field).ravel() for field in OBSERVED]))
    return np.array(inputs), np.array(results)


def program_of(model, varied=(), precision=Kind.DOUBLE):
    data = mujoco.MjData(model)
    sources = [(field, index) for field in OBSERVED for index in range(getattr(data, field).size)]
    probes = tuple(Probe(source, 0.0, PLAIN, (-np.inf, np.inf), 1.0) for source in sources)
    return Program(read_model(model, varied), TaskSpec(FRAMES, probes, (), (), 0.0, 0.0, False), precision)


def lane_steps(program, models, inputs, width=4):
    """The same steps in the lanes. One vector takes them all in turn, so each finds what the last has left."""
    code = compiled(program, width)
    memory = aligned_zeros(code.memory_bytes)
    table = memory[: 8 * program.rows * width].view(np.float64).reshape(program.rows, width)
    values = np.array([[getattr(model, name).flat[k] for name, k in program.model.parameters] for model in models])
    results = []
    for lanes in np.arange(len(models)).reshape(-1, width):
        table[[LIVE, STEPS]] = 1.0
        table[np.r_[program.qpos, program.qvel, program.controls]] = inputs[lanes].T
        table[program.parameters] = values[lanes].T
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.function)(memory.ctypes.data)
        results.append(table[program.observation].T + 0.0)
    return np.concatenate(results)


def errors(model, varied=(), precision=Kind.DOUBLE):
    rng = np.random.default_rng(0)
    models = [randomised(model, rng) if varied else model for _ in range(96)]
    inputs, expected = mujoco_steps(models, rng)
    return step_errors(lane_steps(program_of(model, varied, precision), models, inputs), expected, 1e-3)


@pytest.mark.parametrize("seed", [100, *slow(*range(101, 106))])
def test_each_lane_agrees_with_its_own_model_in_float64(seed, random_model):
    assert errors(converging(random_model(seed)), VARIED).max() < 1e-9


@pytest.mark.parametrize("seed", [106, *slow(107)])
def test_each_lane_is_close_to_its_own_model_in_float32_whatever_its_neighbours(seed, random_model):
    rng = np.random.default_rng(0)
    nominal = converging(random_model(seed))
    models = [randomised(nominal, rng) for _ in range(96)]
    inputs, expected = mujoco_steps(models, rng)
    program = program_of(nominal, VARIED, Kind.SINGLE)
    found = lane_steps(program, models, inputs, 8)
    assert np.median(step_errors(found, expected, 1e-3)) < 1e-4
    assert np.percentile(step_errors(found, expected, 1e-3), 95) < 1e-2

    order = rng.permutation(96)
    shuffled = lane_steps(program, [models[index] for index in order], inputs[order], 8)
    assert shuffled.tobytes() == found[order].tobytes()


def test_only_the_entries_that_matter_are_parameters():
    model = converging("""
        <mujoco><worldbody>
          <geom type="plane" size="1 1 1" friction="0.5" priority="1"/>
          <body><joint/><joint axis="1 0 0" damping="1" range="0 1"/><geom size="0.1"/></body>
        </worldbody></mujoco>""")
    assert read_model(model).parameters == ()
    found = read_model(model, ["body_mass", "dof_damping", "dof_invweight0", "geom_friction"]).parameters
    assert found == (("body_mass", 1), ("dof_damping", 1), ("dof_invweight0", 1), ("geom_friction", 0))
