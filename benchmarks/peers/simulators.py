"""Steps a second of processor time under random actions: those of the bare `mj_step`, and of EnvPool or MJX."""

import json
import sys
import time

import gymnasium
import mujoco
import numpy as np

ENVS = 256
SECONDS = 3.0


def bare(env):
    """Only the time inside `mj_step` counts."""
    robot, seconds, steps = env.unwrapped, 0.0, 0
    env.reset(seed=0)
    while seconds < SECONDS:
        action = env.action_space.sample()
        before = robot.data.qpos.copy(), robot.data.qvel.copy()
        robot.data.ctrl[:] = action
        began = time.perf_counter()
        mujoco.mj_step(robot.model, robot.data, robot.frame_skip)
        seconds += time.perf_counter() - began
        steps += 1
        robot.set_state(*before)
        if any(env.step(action)[2:4]):  # the same step again, to learn whether the episode ends
            env.reset()
    return steps / seconds


def rate(step):
    step()  # may compile
    began, calls = time.process_time(), 0
    while time.process_time() - began < SECONDS or calls < 3:
        step()
        calls += 1
    return ENVS * calls / (time.process_time() - began)


def random_actions(env):
    space = env.action_space
    return np.random.default_rng().uniform(space.low, space.high, (ENVS, *space.shape))


def envpool_rate(env):
    import envpool

    envs = envpool.make(env.spec.id, env_type="gymnasium", num_envs=ENVS, num_threads=1)
    envs.reset()
    return rate(lambda: envs.step(random_actions(env)))


def mjx_rate(env):
    """The physics alone, under `jit` and `vmap`. MJX has no PGS, so every model gets Newton's solver."""
    import jax
    from mujoco import mjx

    robot = env.unwrapped
    robot.model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
    try:
        model = mjx.put_model(robot.model)
    except NotImplementedError:
        return None
    env.reset(seed=0)
    start = mjx.put_data(robot.model, robot.data)
    data = jax.vmap(lambda _: start)(np.arange(ENVS))

    @jax.jit
    @jax.vmap
    def advance(one, action):
        return jax.lax.fori_loop(0, robot.frame_skip, lambda _, each: mjx.step(model, each), one.replace(ctrl=action))

    def step():
        nonlocal data
        data = jax.block_until_ready(advance(data, random_actions(env).astype(np.float32)))

    step()  # the first result has other types than the start, which compiles it again
    return rate(step)


if __name__ == "__main__":
    name, peer = sys.argv[1:]
    task = gymnasium.make(f"{name}-v5")
    print(json.dumps([bare(task), {"envpool": envpool_rate, "mjx": mjx_rate}[peer](task)]))
