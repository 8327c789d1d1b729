"""The task that most tests of `es.Robot` use."""

import es_engine as es

EFFORT = 0.01


def reset(data, state, random):
    data.joint("shoulder").qpos[0] = random.uniform(-0.2, 0.2)
    state[0] = random.uniform(0.1, 0.5)


def observe(data, state, observation):
    observation[:2] = data.qpos[7:]
    observation[2:5] = data.sensor("gyro").data
    observation[5] = data.site("tip").xpos[2]
    observation[6] = state[0]
    observation[7] = data.time


def reward(data, state, action):
    state[1] = data.qvel[0]
    return -abs(state[1] - state[0]) - EFFORT * action[1] ** 2, data.body("trunk").xpos[2] > 0.16


robot = es.Robot(
    "crawler.xml",
    reset=reset,
    observe=observe,
    reward=reward,
    observation_size=8,
    state_size=2,
    frame_skip=4,
    max_steps=30,
    info={"target": 0, "speed": 1},
    randomize={
        "body_mass": (0.5, 2.0),
        "geom_friction": (0.5, 1.5),
        "dof_damping": (0.5, 2.0),
        "dof_armature": (0.5, 2.0),
        "dof_frictionloss": (0.5, 2.0),
        "actuator_gainprm": (0.5, 2.0),
    },
)
