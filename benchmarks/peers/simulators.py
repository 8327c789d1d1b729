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
    robot = env.unwrapped
    seconds = 0.0
    steps = 0
    env.reset(seed=0)
    while seconds < SECONDS:
        action = env.action_space.sample()
        qpos = robot.data.qpos.copy()
        qvel = robot.data.qvel.copy()
        robot.data.ctrl[:] = action
        began = time.perf_counter()
        mujoco.mj_step(robot.model, robot.data, robot.frame_skip)
        seconds += time.perf_counter() - began
        steps += 1
        # Take the same step again through Gymnasium, to learn whether the episode ends.
        robot.set_state(qpos, qvel)
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    return steps / seconds


def rate(step):
    step()  # may compile
    calls = 0
    began = time.process_time()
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
    def advance(state, action):
        state = state.replace(ctrl=action)
        return jax.lax.fori_loop(0, robot.frame_skip, lambda _, current: mjx.step(model, current), state)

    def step():
        nonlocal data
        data = jax.block_until_ready(advance(data, random_actions(env).astype(np.float32)))

    step()  # the result has other types than the start, so the next call compiles once more
    return rate(step)


if __name__ == "__main__":
    name, peer = sys.argv[1:]
    task = gymnasium.make(f"{name}-v5")
    peer_rate = {"envpool": envpool_rate, "mjx": mjx_rate}[peer]
    print(json.dumps([bare(task), peer_rate(task)]))
