"""Gymnasium's HalfCheetah-v5, written as an `es.Robot`. Start from here to change a stock task.

es-train examples/cheetah.py:cheetah --algorithm ars --timesteps 1e7
"""

from pathlib import Path

import gymnasium
import numpy as np

import es_engine as es

STEP_SECONDS = 0.05
POSITION, SPEED = range(2)  # the entries of `state`


def reset(data, state, random):
    for index in range(9):
        data.qpos[index] += random.uniform(-0.1, 0.1)
        data.qvel[index] = random.normal(0.0, 0.1)
    state[POSITION] = data.qpos[0]


def observe(data, state, observation):
    observation[:8] = data.qpos[1:]
    observation[8:] = data.qvel


def reward(data, state, action):
    state[SPEED] = (data.qpos[0] - state[POSITION]) / STEP_SECONDS
    state[POSITION] = data.qpos[0]
    return state[SPEED] - 0.1 * np.sum(action**2), False


cheetah = es.Robot(
    Path(gymnasium.__file__).parent / "envs/mujoco/assets/half_cheetah.xml",
    reset=reset,
    observe=observe,
    reward=reward,
    observation_size=17,
    state_size=2,
    frame_skip=5,
    info={"x_velocity": SPEED},
)
