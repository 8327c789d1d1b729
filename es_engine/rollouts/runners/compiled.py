"""The runner for compiled tasks: whole episodes in one kernel call."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_engine.policies.actor import Actor
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import Runner, RunnerSpec, Weights
from es_engine.rollouts.tasks import UnstableStart, compiled_task
from es_native.episodes import FAILURE, SEED, episode_loop
from es_native.failure import Failure

_MOST_LANES = 8
_LANE_BYTES = 36_000  # the weights of all lanes should stay in the first-level cache


class CompiledRunner(Runner):
    name = "compiled"
    can_hang = False

    def __init__(self, runner_spec: RunnerSpec) -> None:
        super().__init__(runner_spec)
        (architecture,) = runner_spec.architectures.values()
        self.task = compiled_task(self.env)
        if self.task.resets:
            self.width = min(max(1, _LANE_BYTES // (4 * architecture.kernel_spec.size)), _MOST_LANES)
        self._actor = Actor(architecture, self.width)
        self._states = self.task.states(self.width)
        self._loop = episode_loop(self.task.dynamics, architecture.kernel_spec)

    def run(self, weights: Weights, episodes: NDArray[np.int64], options: EpisodeOptions) -> EpisodeResults:
        if not self.task.resets:
            return self.run_from_gymnasium(weights, episodes, options)
        results = EpisodeResults.blank(len(episodes), options)
        self._play(weights, episodes, options, results, slice(None), True)
        return results

    def run_from_gymnasium(
        self, weights: Weights, episodes: NDArray[np.int64], options: EpisodeOptions
    ) -> EpisodeResults:
        """Like `run`, but each episode starts where Gymnasium's `reset` puts it."""
        results = EpisodeResults.blank(len(episodes), options)
        for row, seed in enumerate(episodes[:, SEED].tolist()):
            try:
                observation = self.task.start(seed, self._states[0])
            except UnstableStart:
                results.scores[row, FAILURE] = Failure.UNSTABLE
                continue
            if observation is not None:
                self._actor.write[0](observation)
            self._play(weights, episodes, options, results, slice(row, row + 1), observation is None)
            if self.task.was_unstable(self._states[0]):
                results.scores[row, FAILURE] = Failure.UNSTABLE
        return results

    def _play(
        self,
        weights: Weights,
        episodes: Any,
        options: EpisodeOptions,
        results: EpisodeResults,
        rows: slice,
        resets: bool,
    ) -> None:
        self._actor.configure(options.filters[0], options.noise)
        complete = self._actor.architecture.network.complete(weights)
        work = (self._actor.address, self._states, complete, episodes[rows], resets)
        rules = (options.limit, options.shift, *options.clip)
        outputs = (results.scores[rows], results.moments[0][rows], results.behaviours[rows])
        try:
            self._loop(*work, *rules, *outputs, 0, sys.maxsize)
        except Exception as error:  # from a user's task
            suspects = range(len(episodes))[rows]
            if len(suspects) == 1:
                self.tolerate(error, episodes[suspects[0], SEED])
                self.record_failure(error, results, suspects[0])
                return
        else:
            return
        for row in suspects:  # an exception ends all lanes, and only its own episode may suffer from it
            self._play(weights, episodes, options, results, slice(row, row + 1), resets)
