"""A new Box2D world for each episode, in those of Gymnasium's tasks that would keep the old one.

A world that has held other bodies finds its contacts in another order. So an episode would depend on those before it.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from gymnasium.vector import SyncVectorEnv

from es_engine.rollouts.envs.properties import unwrapped

# LunarLander makes a new world by itself.
_MODULES = ("gymnasium.envs.box2d.bipedal_walker", "gymnasium.envs.box2d.car_racing")
_WORLD_SETTINGS = ("gravity", "warmStarting", "continuousPhysics", "subStepping", "autoClearForces")


def renew_world_at_reset(env: Any) -> None:
    """Change the environment in place. Any other kind of environment stays as it is."""
    inner = unwrapped(env)
    if isinstance(inner, SyncVectorEnv):
        for slot in inner.envs:
            renew_world_at_reset(slot)
    elif any(base.__module__ in _MODULES for base in type(inner).__mro__):
        # `reset` calls this private method just before it builds the episode's bodies.
        inner._destroy = functools.partial(_renew_world, inner, inner._destroy)


def _renew_world(env: Any, destroy_bodies: Callable[[], None]) -> None:
    destroy_bodies()
    old = env.world
    if old.bodyCount:  # A subclass keeps bodies of its own in this world.
        return
    env.world = sys.modules["Box2D"].b2World(doSleep=old.GetAllowSleeping())
    for name in _WORLD_SETTINGS:
        setattr(env.world, name, getattr(old, name))
