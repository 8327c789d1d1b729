"""A multi-agent task in which each kind of agent needs another learner."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class ThreeGames(ParallelEnv):
    """Each agent sees a number. The guessers should name its sign, and the aimer should repeat it.

    The rival loses twice what the guessers win, whatever it does. With `late`, the aimer joins only some episodes.
    """

    possible_agents = ("guesser_0", "guesser_1", "aimer", "rival")

    def __init__(self, late=False):
        self.late = late

    def observation_space(self, agent):
        return spaces.Box(-1.0, 1.0, (1,), np.float64)

    def action_space(self, agent):
        return spaces.Discrete(2) if agent.startswith("guesser") else spaces.Box(-1.0, 1.0, (1,), np.float32)

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        is_aimer_absent = self.late and self.rng.random() < 0.9
        self.agents = [agent for agent in self.possible_agents if agent != "aimer" or not is_aimer_absent]
        self.steps = 0
        return self._observe(), {}

    def step(self, actions):
        rewards = {agent: float(actions[agent] == (self.seen[agent] > 0)) for agent in ("guesser_0", "guesser_1")}
        rewards["rival"] = -2 * sum(rewards.values())
        if "aimer" in actions:
            rewards["aimer"] = -abs(float(actions["aimer"][0]) - self.seen["aimer"])
        self.steps += 1
        observations = self._observe()
        terminated = dict.fromkeys(actions, self.steps == 10)
        if self.steps == 10:
            self.agents = []
        return observations, rewards, terminated, dict.fromkeys(actions, False), {}

    def _observe(self):
        self.seen = {agent: self.rng.uniform(-0.8, 0.8) for agent in self.agents}
        return {agent: np.array([number]) for agent, number in self.seen.items()}
