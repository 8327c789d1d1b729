"""A task of your own in the fused loop: a planar arm of three links reaches for a random goal.

es-train examples/arm.py:arm --policy mlp:32,32 --population 256 --set rollout.episodes=4 --timesteps 3e7
"""

import math

import numba
import numpy as np
from gymnasium.spaces import Box

import es_engine as es

LINKS, LINK_LENGTH, TOP_SPEED, DT = 3, 1 / 3, 2.0, 0.05
GOAL = LINKS  # the state is the angle of each joint, then the goal's x and y


@numba.njit
def observe(state, observation):
    """The way from the hand to the goal: along and across each link, then in x and y. Returns its length."""
    angle, x, y = 0.0, state[GOAL], state[GOAL + 1]
    for link in range(LINKS):
        angle += state[link]
        cosine, sine = math.cos(angle), math.sin(angle)
        observation[2 * link], observation[2 * link + 1] = cosine, sine
        x, y = x - LINK_LENGTH * cosine, y - LINK_LENGTH * sine
    for link in range(LINKS):  # as a link sees it, the way says at once where to turn; x and y alone learn slowly
        cosine, sine = observation[2 * link], observation[2 * link + 1]
        observation[2 * link], observation[2 * link + 1] = cosine * x + sine * y, cosine * y - sine * x
    observation[2 * LINKS], observation[2 * LINKS + 1] = x, y
    return math.sqrt(x * x + y * y)


@numba.njit
def reset(state, observation, random):
    for link in range(LINKS):
        state[link] = random.uniform(-math.pi, math.pi)
    distance, bearing = random.uniform(0.2, 0.9), random.uniform(-math.pi, math.pi)
    state[GOAL], state[GOAL + 1] = distance * math.cos(bearing), distance * math.sin(bearing)
    observe(state, observation)


@numba.njit
def step(state, action, observation, random):
    """The action is the speed of each joint. Returns the reward, and whether the episode has ended."""
    effort = 0.0
    for link in range(LINKS):
        state[link] += TOP_SPEED * DT * action[link]
        effort += action[link] ** 2
    return -observe(state, observation) - 0.01 * effort, False


arm = es.Task(
    reset,
    step,
    state_size=LINKS + 2,
    observation_space=Box(-2, 2, (2 * LINKS + 2,), np.float32),
    action_space=Box(-1, 1, (LINKS,), np.float32),
    max_steps=100,
)
