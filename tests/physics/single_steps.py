"""Single steps of MuJoCo and of the compiled function, without a task. Each lane may have a model of its own."""

import ctypes

import mujoco
import numpy as np

from es_engine.rollouts.simd.model import read_model
from es_native.addresses import aligned_zeros
from es_native.physics.compiler import compiled
from es_native.physics.program import LIVE, STEPS, Program
from es_native.physics.task import Probe, TaskSpec
from es_native.physics.tracing import Kind
from es_native.tasks.robot import PLAIN

FRAMES = 2


def mujoco_steps(models, fields, rng):
    """For each model, a step some way into a random episode: its qpos, qvel and ctrl, and the fields after it."""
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
        results.append(_joined(data, fields))
    return np.array(inputs), np.array(results)


def mujoco_observations(models, fields, inputs):
    """The fields after `mj_forward`."""
    results = []
    for model, row in zip(models, inputs, strict=True):
        data = mujoco.MjData(model)
        data.qpos, data.qvel, data.ctrl = np.split(row, [model.nq, model.nq + model.nv])
        mujoco.mj_forward(model, data)
        results.append(_joined(data, fields))
    return np.array(results)


def program_of(model, fields, varied=(), precision=Kind.DOUBLE):
    """A program that observes each entry of the fields."""
    data = mujoco.MjData(model)
    sources = [(field, index) for field in fields for index in range(getattr(data, field).size)]
    probes = tuple(Probe(source, 0.0, PLAIN, (-np.inf, np.inf), 1.0) for source in sources)
    return Program(read_model(model, varied), TaskSpec(FRAMES, probes, (), (), 0.0, 0.0, False), precision)


def lane_steps(program, models, inputs, width=4, steps=True):
    """The same steps in the lanes. One vector takes them all in turn, so each finds what the last has left."""
    code = compiled(program, width)
    memory = aligned_zeros(code.memory_bytes)
    table = memory[: 8 * program.rows * width].view(np.float64).reshape(program.rows, width)
    values = np.array([[getattr(model, name).flat[k] for name, k in program.model.parameters] for model in models])
    results = []
    for lanes in np.arange(len(models)).reshape(-1, width):
        table[LIVE] = 1.0
        table[STEPS] = steps
        table[np.r_[program.qpos, program.qvel, program.controls]] = inputs[lanes].T
        table[program.parameters] = values[lanes].T
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.function)(memory.ctypes.data)
        results.append(table[program.observation].T + 0.0)
    return np.concatenate(results)


def _joined(data, fields):
    return np.concatenate([getattr(data, field).ravel() for field in fields])
