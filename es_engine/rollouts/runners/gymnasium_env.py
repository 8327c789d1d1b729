"""The runner for any Gymnasium environment: one kernel call for each `env.step`."""

from typing import Any

from gymnasium import spaces

from es_engine.policies.actor import Actor
from es_engine.rollouts.envs import mujoco_library
from es_engine.rollouts.envs.factory import as_number, begin_episode
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import RunnerSpec, SerialRunner, Weights
from es_native.acting import BEGIN, FINISH, STEP
from es_native.failure import Failure


class GymnasiumRunner(SerialRunner):
    name = "gymnasium"

    def __init__(self, runner_spec: RunnerSpec) -> None:
        super().__init__(runner_spec)
        (architecture,) = runner_spec.architectures.values()
        self._actor = Actor(architecture)
        self._step = self._actor.step  # compiled now, outside any episode's time limit
        self._discrete = isinstance(architecture.actions.space, spaces.Discrete)
        self._robot = mujoco_library.is_robot(self.env)
        self._failure, self._moments, self._observation = (
            self._actor.lanes[name] for name in ("failure", "moments", "observation")
        )

    def episode(
        self, weights: Weights, seed: int, noise_key: int, options: EpisodeOptions, results: EpisodeResults, row: int
    ) -> Any:
        self._actor.configure(options.filters[0], options.noise)
        self._actor.load(0, weights, noise_key)
        rewards: list[Any] = []
        try:
            observation = self._play(seed, options.limit, rewards)
            unstable = self._robot and mujoco_library.was_unstable(self.env)
        except Exception as error:
            if not (self._robot and mujoco_library.is_fatal(error)):
                raise
            observation, unstable = None, True
        results.score(row, rewards, options, Failure.UNSTABLE if unstable else self._failure[0])
        results.moments[0][row] = self._moments[0]
        if options.behaviours:
            results.behaviours[row] = self._observation[0]
        return observation

    def _play(self, seed: int, limit: int, rewards: list[Any]) -> Any:
        actor, step, discrete = self._actor, self._step, self._discrete
        address, write, read, advance, pay = actor.address, actor.write[0], actor.read[0], self.env.step, rewards.append
        observation = begin_episode(self.env, seed, self.runner_spec.env_factory.name)
        check = actor.architecture.observations.check
        check(observation)
        write(observation)
        choice = step(address, 1, BEGIN | STEP)
        for left in range(limit - 1, -1, -1):
            if choice is None:
                break
            observation, reward, terminated, truncated, _ = advance(choice if discrete else read())
            pay(reward if reward.__class__ is float else as_number(reward))
            try:
                write(observation)
            except (LookupError, TypeError, ValueError):
                check(observation)  # names the fault
                raise
            if terminated or truncated or not left:
                break
            choice = step(address, 1, STEP)
        check(observation, loose=True)  # a write would silently spread one number over an array
        step(address, 1, FINISH)
        return observation
