"""A quadruped that walks along the x axis at a commanded speed. See docs/quadruped.md.

es-train examples/quadruped/train.toml
"""

import math

import numpy as np

import es_engine as es

STANDING = np.array([0.0, 0.8, -1.5] * 4)  # the angles of the twelve joints
STRIDES_PER_SECOND = 2.5
COMMAND, SPEED, FELL = range(3)  # the entries of `state`


def reset(data, state, random):
    for joint in range(12):
        data.qpos[7 + joint] = STANDING[joint] + random.uniform(-0.1, 0.1)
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
    observation[34] = state[COMMAND] * math.sin(phase)
    observation[35] = state[COMMAND] * math.cos(phase)


def reward(data, state, action):
    state[SPEED] = data.qvel[0]
    up = data.sensor("up").data
    forward = data.sensor("forward").data
    speed_error = abs(state[SPEED] - state[COMMAND]) + 0.5 * abs(data.qvel[1])
    posture_error = abs(up[0]) + abs(up[1]) + abs(forward[1]) + 3 * abs(data.qpos[2] - 0.3)
    effort = 0.0
    for force in data.actuator_force:
        effort += force * force
    fell = up[2] < 0.7 or data.qpos[2] < 0.15
    state[FELL] = fell
    return 2.5 - 2 * speed_error - 0.5 * posture_error - 0.0002 * effort, fell


robot = es.Robot(
    "quadruped.xml",
    reset=reset,
    observe=observe,
    reward=reward,
    observation_size=36,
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
