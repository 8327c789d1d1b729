"""The runner for any Gymnasium environment."""

from collections.abc import Callable
from typing import Any

from gymnasium import spaces

from es_engine.policies.actor import Actor
from es_engine.rollouts.envs.interface import begin_episode
from es_engine.rollouts.envs.mujoco_faults import FaultGuard
from es_engine.rollouts.envs.step_checks import as_flag, as_number
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import RunnerSpec, Weights
from es_engine.rollouts.runners.serial import SerialRunner
from es_engine.rollouts.step_info import adding_info
from es_native.acting import BEGIN, FINISH, STEP
from es_native.failure import Failure


class GymnasiumRunner(SerialRunner):
    """Steps the environment in Python. Between two steps, one kernel call filters the observation and acts."""

    name = "gymnasium"

    def __init__(self, runner_spec: RunnerSpec) -> None:
        super().__init__(runner_spec)
        (architecture,) = runner_spec.architectures.values()
        self._actor = Actor(architecture)
        self._kernel = self._actor.step  # This compiles it now, outside any episode's time limit.
        self._is_discrete = isinstance(architecture.actions.space, spaces.Discrete)
        # These are views into the actor's lane. To look a field up costs as much as a step of a small policy.
        self._failure = self._actor.lanes["failure"]
        self._moments = self._actor.lanes["moments"]
        self._observation = self._actor.lanes["observation"]

    def run_episode(
        self, weights: Weights, seed: int, noise_key: int, options: EpisodeOptions, results: EpisodeResults, row: int
    ) -> Any:
        self._actor.configure(options.filters[0], options.noise)
        self._actor.load(0, weights, noise_key)
        rewards: list[float] = []
        last_observation = None
        env_step = self.env.step
        if options.info:
            env_step = adding_info(env_step, results, row, options.info)
        with FaultGuard(self.env) as guard:
            last_observation = self._step_to_end(env_step, seed, options.limit, rewards)
        failure = Failure.UNSTABLE if guard.unstable else self._failure[0]
        results.record_rewards(row, rewards, options, failure)
        results.moments[0][row] = self._moments[0]
        if options.behaviours:
            results.behaviours[row] = self._observation[0]
        return last_observation

    def _step_to_end(self, env_step: Callable[[Any], Any], seed: int, limit: int, rewards: list[float]) -> Any:
        """Reset, append the reward of each step to `rewards`, and return the last observation.

        This loop sets the speed of training on a cheap environment. So it uses only local names, and it does not go
        through the dicts of agents that the PettingZoo and sampling runners use.
        """
        kernel = self._kernel
        address = self._actor.address
        write_observation = self._actor.write[0]
        read_action = self._actor.read[0]
        is_discrete = self._is_discrete
        append_reward = rewards.append

        observation = begin_episode(self.env, seed, self.runner_spec.env_factory.name)
        self._actor.architecture.observations.check(observation)
        write_observation(observation)
        # The kernel returns None if the observation is not finite. For a Discrete space it returns the action.
        choice = kernel(address, 1, BEGIN | STEP)
        for steps_left in reversed(range(limit)):
            if choice is None:
                break
            observation, reward, terminated, truncated, _ = env_step(choice if is_discrete else read_action())
            append_reward(reward if reward.__class__ is float else as_number(reward))
            write_observation(observation)
            if terminated is not False and as_flag("terminated", terminated):
                break
            if (truncated is not False and as_flag("truncated", truncated)) or not steps_left:
                break
            choice = kernel(address, 1, STEP)
        kernel(address, 1, FINISH)
        return observation
