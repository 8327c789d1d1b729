"""The runner for PettingZoo's parallel environments."""

from typing import Any

import numpy as np

from es_engine.policies.agent_actors import AgentActor, AgentActors
from es_engine.rollouts.envs.interface import begin_episode
from es_engine.rollouts.envs.step_checks import check_by_agent
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import RunnerSpec, Weights
from es_engine.rollouts.runners.multi_agent import EpisodeRewards, record_episode, step_agents
from es_engine.rollouts.runners.serial import SerialRunner
from es_engine.rollouts.step_info import add_step, infos_of_agents


class PettingZooRunner(SerialRunner):
    """Runs all agents together. A candidate has the weights of all policies, and earns the sum of all rewards."""

    name = "pettingzoo"

    def __init__(self, runner_spec: RunnerSpec) -> None:
        super().__init__(runner_spec)
        self._actors = AgentActors(runner_spec.architectures, AgentActor)

    def run_episode(
        self, weights: Weights, seed: int, noise_key: int, options: EpisodeOptions, results: EpisodeResults, row: int
    ) -> Any:
        env = self.env
        actors = self._actors
        actors.load(weights, options.filters, options.noise, noise_key)
        observations = begin_episode(env, seed, self.runner_spec.env_factory.name)
        check_by_agent("observations", observations, actors.policy_of, expected=env.agents)
        rewards = EpisodeRewards()
        all_done = not env.agents
        while not all_done and len(rewards.by_step) < options.limit:
            actions = actors.act(observations, env.agents)
            if actors.failed:
                break
            step = step_agents(env, actors, actions, rewards)
            if options.info:
                add_step(results, row, options.info, infos_of_agents(step.infos))
            observations = step.observations
            all_done = step.all_done
        actors.end_episode(observations)
        record_episode(actors, rewards, options, results, row)
        if options.behaviours:
            self._record_behaviour(results, row)
        return observations

    def _record_behaviour(self, results: EpisodeResults, row: int) -> None:
        """The behaviour is the last observation of every agent, end to end."""
        behaviour = np.concatenate([actor.lane["observation"] for actor in self._actors.actors.values()])
        if results.behaviours.shape[1] != len(behaviour):  # Blank results have room for only one observation.
            results.behaviours = np.zeros((len(results), len(behaviour)))
        results.behaviours[row] = behaviour
