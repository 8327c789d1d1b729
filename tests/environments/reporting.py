"""Environments whose info depends only on the seed, so that the right figures are known."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box


class Counter(gymnasium.Env):
    """Takes 2 + seed % 3 steps. `step` counts them from 1, times `scale`, and `is_success` comes only at the end."""

    observation_space = Box(-np.inf, np.inf, (2,), np.float64)
    action_space = Box(-1, 1, (1,))

    def __init__(self, scale=1.0):
        self.scale = scale

    def reset(self, *, seed=None, options=None):
        self.length = 2 + (seed or 0) % 3
        self.steps = 0
        return np.ones(2), {"step": -100.0}

    def step(self, action):
        self.steps += 1
        is_last = self.steps == self.length
        info = {
            "step": np.float32(self.scale * self.steps),
            "gaps": np.array([7.0 if self.steps == 1 else np.nan]),
            "huge": np.inf,
            "label": "text",
            "costs": {"energy": 3},
        }
        if is_last:
            info["is_success"] = self.length == 4
        return np.ones(2), float(action[0]), is_last, False, info


def counters(mode):
    return gymnasium.vector.SyncVectorEnv([Counter] * 2, autoreset_mode=mode)


class Pair:
    """PettingZoo's parallel interface around two counters, whose mean scale is 1."""

    possible_agents = ("a", "b")

    def __init__(self):
        self.counters = {"a": Counter(0.5), "b": Counter(1.5)}

    def observation_space(self, agent):
        return Counter.observation_space

    def action_space(self, agent):
        return Counter.action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return {agent: counter.reset(seed=seed)[0] for agent, counter in self.counters.items()}, {}

    def step(self, actions):
        steps = {agent: self.counters[agent].step(action) for agent, action in actions.items()}
        return tuple({agent: step[part] for agent, step in steps.items()} for part in range(5))
