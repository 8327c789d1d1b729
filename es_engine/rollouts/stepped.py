"""The runner for any Gymnasium environment: one kernel call for each `env.step`."""

from typing import Any

from gymnasium import spaces

from es_engine.policies.actor import Actor
from es_engine.rollouts import simulator
from es_engine.rollouts.environments import as_number, begin_episode
from es_engine.rollouts.outcomes import Conditions, Outcomes
from es_engine.rollouts.runner import SerialRunner, Setup, Weights
from es_native.acting import BEGIN, FINISH, STEP
from es_native.lanes import Failure


class GymnasiumRunner(SerialRunner):
    name = "gymnasium"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        (architecture,) = setup.architectures.values()
        self._actor = Actor(architecture)
        self._step = self._actor.step  # compiled now, outside any episode's time limit
        self._discrete = isinstance(architecture.actions.space, spaces.Discrete)
        self._robot = simulator.is_robot(self.env)
        self._failure, self._moments, self._observation = (
            self._actor.lanes[name] for name in ("failure", "moments", "observation")
        )

    def episode(
        self, weights: Weights, seed: int, noise_key: int, conditions: Conditions, outcomes: Outcomes, row: int
    ) -> Any:
        self._actor.configure(conditions.filters[0], conditions.noise)
        self._actor.load(0, weights, noise_key)
        rewards: list[Any] = []
        try:
            observation = self._play(seed, conditions.limit, rewards)
            unstable = self._robot and simulator.was_unstable(self.env)
        except Exception as error:
            if not (self._robot and simulator.is_fatal(error)):
                raise
            observation, unstable = None, True
        outcomes.score(row, rewards, conditions, Failure.UNSTABLE if unstable else self._failure[0])
        outcomes.moments[0][row] = self._moments[0]
        if conditions.behaviours:
            outcomes.behaviours[row] = self._observation[0]
        return observation

    def _play(self, seed: int, limit: int, rewards: list[Any]) -> Any:
        actor, step, discrete = self._actor, self._step, self._discrete
        address, write, read, advance, pay = actor.address, actor.write[0], actor.read[0], self.env.step, rewards.append
        observation = begin_episode(self.env, seed, self.setup.source.name)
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
