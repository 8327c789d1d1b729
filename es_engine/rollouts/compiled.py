"""The runner for compiled tasks: whole episodes in one kernel call."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_engine.policies.actor import Actor
from es_engine.rollouts.outcomes import Conditions, Outcomes
from es_engine.rollouts.runner import Runner, Setup, Weights
from es_engine.rollouts.tasks import UnstableStart, compiled_task
from es_native.episodes import FAILURE, SEED, episode_loop
from es_native.lanes import Failure

_MOST_LANES = 8
_LANE_BYTES = 36_000  # the weights of all lanes should stay in the first-level cache


class CompiledRunner(Runner):
    name = "compiled"
    can_hang = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        (architecture,) = setup.architectures.values()
        self.task = compiled_task(self.env)
        if self.task.resets:
            self.width = min(max(1, _LANE_BYTES // (4 * architecture.blueprint.size)), _MOST_LANES)
        self._actor = Actor(architecture, self.width)
        self._states = self.task.states(self.width)
        self._loop = episode_loop(self.task.dynamics, architecture.blueprint)

    def run(self, weights: Weights, episodes: NDArray[np.int64], conditions: Conditions) -> Outcomes:
        if not self.task.resets:
            return self.run_from_gymnasium(weights, episodes, conditions)
        outcomes = Outcomes.blank(len(episodes), conditions)
        self._play(weights, episodes, conditions, outcomes, slice(None), True)
        return outcomes

    def run_from_gymnasium(self, weights: Weights, episodes: NDArray[np.int64], conditions: Conditions) -> Outcomes:
        """Like `run`, but each episode starts where Gymnasium's `reset` puts it."""
        outcomes = Outcomes.blank(len(episodes), conditions)
        for row, seed in enumerate(episodes[:, SEED].tolist()):
            try:
                observation = self.task.start(seed, self._states[0])
            except UnstableStart:
                outcomes.scores[row, FAILURE] = Failure.UNSTABLE
                continue
            if observation is not None:
                self._actor.write[0](observation)
            self._play(weights, episodes, conditions, outcomes, slice(row, row + 1), observation is None)
            if self.task.was_unstable(self._states[0]):
                outcomes.scores[row, FAILURE] = Failure.UNSTABLE
        return outcomes

    def _play(
        self, weights: Weights, episodes: Any, conditions: Conditions, outcomes: Outcomes, rows: slice, resets: bool
    ) -> None:
        self._actor.configure(conditions.filters[0], conditions.noise)
        complete = self._actor.architecture.network.complete(weights)
        work = (self._actor.address, self._states, complete, episodes[rows], resets)
        rules = (conditions.limit, conditions.shift, *conditions.clip)
        results = (outcomes.scores[rows], outcomes.moments[0][rows], outcomes.behaviours[rows])
        try:
            self._loop(*work, *rules, *results, 0, sys.maxsize)
        except Exception as error:  # from a user's task
            suspects = range(len(episodes))[rows]
            if len(suspects) == 1:
                self.tolerate(error, episodes[suspects[0], SEED])
                self.record_failure(error, outcomes, suspects[0])
                return
        else:
            return
        for row in suspects:  # an exception ends all lanes, and only its own episode may suffer from it
            self._play(weights, episodes, conditions, outcomes, slice(row, row + 1), resets)
