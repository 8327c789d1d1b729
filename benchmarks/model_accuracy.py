"""How close the SIMD simulator is to MuJoCo on any model files, each as an `es.Robot` that reads all its sensors."""

import warnings
from pathlib import Path

import mujoco
import numpy as np

import es_engine as es
import harness
from es_engine.rollouts.simd.agreement import step_errors
from es_engine.rollouts.simd.solver_cap import with_converged_solver

STATES = 800
EPISODE_STEPS = 100
FRAME_SKIP = 4
LEAST_STD = 0.02


def reset(data, state, random):
    pass


def observe(data, state, observation):
    observation[:] = np.concatenate((data.qpos, data.qvel, data.sensordata))


def reward(data, state, action):
    return 0.0, False


def random_play(model):
    """The qpos, qvel, controls and results of steps on MuJoCo. A model with a keyframe plays around its first one."""
    rng = np.random.default_rng(0)
    data = mujoco.MjData(model)
    half_ranges = np.where(model.actuator_ctrllimited, np.ptp(model.actuator_ctrlrange, axis=1) / 2, 1.0)
    steps = []
    for step in range(STATES):
        if step % EPISODE_STEPS == 0:
            mujoco.mj_resetDataKeyframe(model, data, 0)
            data.qvel = rng.normal(0, 0.1, model.nv)
            centre = data.ctrl.copy()
            scale = rng.uniform(0.05, 0.4) if model.nkey else 1.0
        data.ctrl = centre + scale * half_ranges * rng.uniform(-1, 1, model.nu)
        before = data.qpos.copy(), data.qvel.copy(), data.ctrl.copy()
        mujoco.mj_step(model, data, FRAME_SKIP)
        steps.append([*before, np.concatenate([data.qpos, data.qvel, data.sensordata])])
    return [np.array(column) for column in zip(*steps, strict=True)]


def error_cells(path):
    qpos, qvel, controls, expected = random_play(with_converged_solver(mujoco.MjModel.from_xml_path(str(path))))
    functions = {"reset": reset, "observe": observe, "reward": reward}
    robot = es.Robot(path, **functions, observation_size=expected.shape[1], frame_skip=FRAME_SKIP)
    envs = es.make_vec(robot, STATES, physics="simd")
    envs.set_state(qpos, qvel)
    errors = step_errors(envs.step(controls)[0], expected, LEAST_STD)
    return [f"{error:.0e}" for error in np.percentile(errors, [50, 99])]


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    warnings.filterwarnings("ignore", "the model caps MuJoCo's solver")
    rows = [[path, *error_cells(path.resolve())] for path in parser.parse_args().models]
    harness.table(["model", "median error", "99th percentile"], rows)


if __name__ == "__main__":
    main()
