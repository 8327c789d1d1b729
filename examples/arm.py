"""A compiled task: a planar arm of three links reaches for a random goal.

es-train examples/arm.py:arm --policy mlp:32,32 --population 256 --set rollout.episodes=4 --timesteps 3e7
"""

import math

import numba
import numpy as np
from gymnasium.spaces import Box

import es_engine as es

LINKS = 3
LINK_LENGTH = 1 / 3
TOP_SPEED = 2.0  # radians per second
STEP_SECONDS = 0.05
EFFORT_COST = 0.01

# The state holds the angle of each joint, and then the position of the goal.
GOAL_X = LINKS
GOAL_Y = LINKS + 1


@numba.njit
def observe(state, observation):
    """Fill the observation with the vector from the hand to the goal, and return that vector's length.

    The observation gives the vector once in the frame of each link, and then in x and y.
    """
    angle = 0.0
    x = state[GOAL_X]
    y = state[GOAL_Y]
    for link in range(LINKS):
        angle += state[link]
        cosine = math.cos(angle)
        sine = math.sin(angle)
        x -= LINK_LENGTH * cosine
        y -= LINK_LENGTH * sine
        # The observation keeps the link's direction until the second loop needs it.
        observation[2 * link] = cosine
        observation[2 * link + 1] = sine

    # In a link's frame, the vector tells directly which way to turn. With only x and y, learning is slow.
    for link in range(LINKS):
        cosine = observation[2 * link]
        sine = observation[2 * link + 1]
        observation[2 * link] = cosine * x + sine * y
        observation[2 * link + 1] = cosine * y - sine * x
    observation[2 * LINKS] = x
    observation[2 * LINKS + 1] = y
    return math.sqrt(x * x + y * y)


@numba.njit
def reset(state, observation, random):
    for link in range(LINKS):
        state[link] = random.uniform(-math.pi, math.pi)
    distance = random.uniform(0.2, 0.9)
    bearing = random.uniform(-math.pi, math.pi)
    state[GOAL_X] = distance * math.cos(bearing)
    state[GOAL_Y] = distance * math.sin(bearing)
    observe(state, observation)


@numba.njit
def step(state, action, observation, random):
    """The action is the speed of each joint. Return the reward, and whether the episode has ended."""
    effort = 0.0
    for link in range(LINKS):
        state[link] += TOP_SPEED * STEP_SECONDS * action[link]
        effort += action[link] ** 2
    distance = observe(state, observation)
    return -distance - EFFORT_COST * effort, False


arm = es.Task(
    reset,
    step,
    state_size=LINKS + 2,
    observation_space=Box(-2, 2, (2 * LINKS + 2,), np.float32),
    action_space=Box(-1, 1, (LINKS,), np.float32),
    max_steps=100,
)
