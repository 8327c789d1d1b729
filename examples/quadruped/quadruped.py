"""A quadruped that walks along the x axis at a commanded speed. See docs/quadruped.md.

es-train examples/quadruped/train.toml --workers 2
"""

import math

import numpy as np

import es_engine as es

STANDING = np.array([0.0, 0.8, -1.5] * 4)  # the angles of the twelve joints
STRIDES_PER_SECOND = 2.5
FOOT_RADIUS = 0.023
FOOT_LIFT = 0.06
COMMAND, SPEED, FELL = range(3)  # the entries of `state`


def reset(data, state, random):
    data.qpos[7:] = STANDING + random.uniform(-0.1, 0.1, size=12)
    state[COMMAND] = random.uniform(0.3, 1.0)


def observe(data, state, observation):
    phase = math.tau * STRIDES_PER_SECOND * data.time
    observation[0:12] = data.qpos[7:]
    observation[12:24] = data.qvel[6:]
    observation[24:27] = data.sensor("gyro").data
    observation[27:30] = data.sensor("velocity").data
    observation[30:32] = data.sensor("up").data[:2]
    observation[32] = data.sensor("forward").data[1]
    observation[33] = state[COMMAND]
    observation[34] = math.sin(phase)
    observation[35] = math.cos(phase)
    observation[36:38] = state[COMMAND] * observation[34:36]


def trot_error(data):
    """How far the feet are from the heights of a trot, in which diagonal pairs take turns. Without it, they drag."""
    wave = FOOT_LIFT * math.sin(math.tau * STRIDES_PER_SECOND * data.time)
    first_height = FOOT_RADIUS + max(wave, 0.0)
    second_height = FOOT_RADIUS + max(-wave, 0.0)
    error = abs(data.site("front_left_foot").xpos[2] - first_height)
    error += abs(data.site("rear_right_foot").xpos[2] - first_height)
    error += abs(data.site("front_right_foot").xpos[2] - second_height)
    error += abs(data.site("rear_left_foot").xpos[2] - second_height)
    return error


def reward(data, state, action):
    up = data.sensor("up").data
    forward = data.sensor("forward").data
    height = data.qpos[2]
    fell = up[2] < 0.7 or height < 0.15
    state[SPEED] = data.qvel[0]
    state[FELL] = fell

    speed_error = abs(state[SPEED] - state[COMMAND]) + 0.5 * abs(data.qvel[1])
    posture_error = abs(up[0]) + abs(up[1]) + abs(forward[1]) + 3 * abs(height - 0.3)
    effort = np.sum(data.actuator_force**2)
    cost = 2 * speed_error + 0.5 * posture_error + 5 * trot_error(data) + 0.0002 * effort
    return 3 - cost, fell  # Without a bonus for each step, it would pay to fall.


robot = es.Robot(
    "quadruped.xml",
    reset=reset,
    observe=observe,
    reward=reward,
    observation_size=38,
    state_size=3,
    frame_skip=4,
    max_steps=500,
    info={"command": COMMAND, "speed": SPEED, "fell": FELL},
    randomize={
        "body_mass": (0.8, 1.2),
        "geom_friction": (0.7, 1.3),
        "dof_damping": (0.8, 1.2),
        "dof_armature": (0.8, 1.2),
        "actuator_gainprm": (0.9, 1.1),
    },
    observation_noise=0.01,
    push_speed=0.3,
)
