"""Gymnasium's v5 MuJoCo tasks as data.

Every constant is read from the environment, so its arguments are honoured. Gymnasium keeps those arguments only in
private fields. If a version renames one, the task is not compiled, and runs through Gymnasium.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.rollouts.tasks.robot import UNBOUNDED, Description, Read, Term
from es_native.physics.simulator import DISC, NORMAL, UNIFORM, Draw
from es_native.tasks.robot import CHANGE, COSINE, NORM, SINE, SQUARES, SUM

_SPEED_LIMIT = (-10.0, 10.0)


def _inverted_pendulum(env: Any) -> Description:
    state = [Read(env.data.qpos), Read(env.data.qvel)]
    health = [Read(env.data.qpos[1:2], _closed(-0.2, 0.2))]
    return Description(_start(env), state, [], health, healthy_reward=1.0)


def _inverted_double_pendulum(env: Any) -> Description:
    data = env.data
    tip = data.site_xpos[0]
    angles = [Read(data.qpos[1:], function=SINE), Read(data.qpos[1:], function=COSINE)]
    observation = [
        Read(data.qpos[:1]),
        *angles,
        Read(data.qvel, _SPEED_LIMIT),
        Read(data.qfrc_constraint[:1], _SPEED_LIMIT),
    ]
    terms = [
        Term(SQUARES, Read(tip[::2], minus=np.array([0.0, 2.0])), -1.0, weights=[0.01, 1.0]),
        Term(SQUARES, Read(data.qvel[1:3]), -1.0, weights=[1e-3, 5e-3]),
    ]
    health = [Read(tip[2:], (1.0, math.inf))]
    return Description(_start(env, NORMAL), observation, terms, health, env._healthy_reward)


def _swimmer(env: Any) -> Description:
    return Description(_start(env), _joints(env, 2), _running(env, env.data.qpos[:1]))


def _half_cheetah(env: Any) -> Description:
    return Description(_start(env, NORMAL), _joints(env, 1), _running(env, env.data.qpos[:1]))


def _walker(env: Any, *more_health: Read) -> Description:
    qpos = env.data.qpos
    health = [Read(qpos[1:2], env._healthy_z_range), Read(qpos[2:3], env._healthy_angle_range), *more_health]
    terms = _running(env, qpos[:1])
    observation = _joints(env, 1, _SPEED_LIMIT)
    return Description(_start(env), observation, terms, health, env._healthy_reward, env._terminate_when_unhealthy)


def _hopper(env: Any) -> Description:
    healthy_range = env._healthy_state_range
    return _walker(env, Read(env.data.qpos[2:], healthy_range), Read(env.data.qvel, healthy_range))


def _ant(env: Any) -> Description:
    data = env.data
    force_range = env._contact_force_range
    observation = _joints(env, 2)
    if env._include_cfrc_ext_in_observation:
        observation.append(Read(data.cfrc_ext[1:], force_range))
    terms = _running(env, data.body(env._main_body).xpos[:1])
    terms.append(Term(SQUARES, Read(data.cfrc_ext, force_range), -env._contact_cost_weight))
    health = [Read(data.qpos[2:3], _closed(*env._healthy_z_range))]
    return Description(
        _start(env, NORMAL),
        observation,
        terms,
        health,
        env._healthy_reward,
        env._terminate_when_unhealthy,
        needs_forces=True,
    )


def _humanoid(env: Any) -> Description:
    masses = env.model.body_mass
    terms = _running(env, env.data.xipos[:, 0], masses / masses.sum())
    terms.append(_impact(env, env._contact_cost_weight, env._contact_cost_range))
    health = [Read(env.data.qpos[2:3], env._healthy_z_range)]
    return Description(
        _start(env), _body(env), terms, health, env._healthy_reward, env._terminate_when_unhealthy, needs_forces=True
    )


def _humanoid_standup(env: Any) -> Description:
    terms = [
        Term(SUM, Read(env.data.qpos[2:3]), 1 / env.model.opt.timestep),  # Gymnasium ignores its uph_cost_weight
        _effort(env, env._ctrl_cost_weight),
        _impact(env, env._impact_cost_weight, env._impact_cost_range),
    ]
    return Description(_start(env), _body(env), terms, constant_reward=1.0, needs_forces=True)


def _reacher(env: Any) -> Description:
    qpos = env.data.qpos
    tip = env.get_body_com("fingertip")
    target = env.get_body_com("target")
    angles = [Read(qpos[:2], function=COSINE), Read(qpos[:2], function=SINE)]
    observation = [*angles, Read(qpos[2:]), Read(env.data.qvel[:2]), Read(tip[:2], minus=target[:2])]
    terms = [Term(NORM, Read(tip, minus=target), -env._reward_dist_weight), _effort(env, env._reward_control_weight)]
    positions = [Draw(UNIFORM, centre, 0.1) for centre in env.init_qpos[:-2]]
    velocities = [Draw(UNIFORM, centre, 0.005) for centre in env.init_qvel[:-2]]
    goal = [Draw(UNIFORM, 0.0, 0.2), Draw(DISC, 0.0, 0.2)]
    goal_velocity = [Draw(UNIFORM, 0.0, 0.0), Draw(UNIFORM, 0.0, 0.0)]
    return Description(positions + goal + velocities + goal_velocity, observation, terms)


def _pusher(env: Any) -> Description:
    tip, puck, goal = map(env.get_body_com, ("tips_arm", "object", "goal"))
    terms = [
        Term(NORM, Read(puck, minus=goal), -env._reward_dist_weight),
        _effort(env, env._reward_control_weight),
        Term(NORM, Read(puck, minus=tip), -env._reward_near_weight),
    ]
    observation = [Read(view) for view in (env.data.qpos[:7], env.data.qvel[:7], tip, puck, goal)]
    return Description([], observation, terms)


def _start(env: Any, velocity_noise: int = UNIFORM) -> list[Draw]:
    """Noise around the model's first pose. Its scale is one number, or one for each coordinate."""
    noise_scale = env._reset_noise_scale
    positions = [Draw(UNIFORM, centre, scale) for centre, scale in np.broadcast(env.init_qpos, noise_scale)]
    velocities = [Draw(velocity_noise, centre, scale) for centre, scale in np.broadcast(env.init_qvel, noise_scale)]
    return positions + velocities


def _joints(env: Any, world_coordinates: int, speeds: tuple[float, float] = UNBOUNDED) -> list[Read]:
    """Positions and velocities. The first `world_coordinates` positions say where the robot is in the world."""
    hidden = world_coordinates if env._exclude_current_positions_from_observation else 0
    return [Read(env.data.qpos[hidden:]), Read(env.data.qvel, speeds)]


def _body(env: Any) -> list[Read]:
    """A humanoid's observation. It leaves out the row of the world body, and the root joint's six actuator forces."""
    first_rows = {"cinert": 1, "cvel": 1, "qfrc_actuator": 6, "cfrc_ext": 1}
    observation = _joints(env, 2)
    for name, first_row in first_rows.items():
        if getattr(env, f"_include_{name}_in_observation") is True:  # Gymnasium's own test
            observation.append(Read(getattr(env.data, name)[first_row:]))
    return observation


def _running(env: Any, position: Array, weights: Array | float = 1.0) -> list[Term]:
    progress = Term(CHANGE, Read(position), env._forward_reward_weight / env.dt, weights)
    return [progress, _effort(env, env._ctrl_cost_weight)]


def _effort(env: Any, weight: float) -> Term:
    return Term(SQUARES, Read(env.data.ctrl), -weight)


def _impact(env: Any, weight: float, bounds: tuple[float, float]) -> Term:
    return Term(SQUARES, Read(env.data.cfrc_ext), -1.0, weight, bounds)


def _closed(low: float, high: float) -> tuple[float, float]:
    """The open interval that holds the same floats as the closed one."""
    return math.nextafter(low, -math.inf), math.nextafter(high, math.inf)


# By the name of the environment's class below `gymnasium.envs`.
ROBOTS: dict[str, Callable[[Any], Description]] = {
    "mujoco.ant_v5.AntEnv": _ant,
    "mujoco.half_cheetah_v5.HalfCheetahEnv": _half_cheetah,
    "mujoco.hopper_v5.HopperEnv": _hopper,
    "mujoco.humanoid_v5.HumanoidEnv": _humanoid,
    "mujoco.humanoidstandup_v5.HumanoidStandupEnv": _humanoid_standup,
    "mujoco.inverted_double_pendulum_v5.InvertedDoublePendulumEnv": _inverted_double_pendulum,
    "mujoco.inverted_pendulum_v5.InvertedPendulumEnv": _inverted_pendulum,
    "mujoco.pusher_v5.PusherEnv": _pusher,
    "mujoco.reacher_v5.ReacherEnv": _reacher,
    "mujoco.swimmer_v5.SwimmerEnv": _swimmer,
    "mujoco.walker2d_v5.Walker2dEnv": _walker,
}
