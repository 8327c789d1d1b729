"""The base of the runners that run one episode at a time in Python."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import EpisodeTable, Runner, Weights
from es_native.episodes import FAILURE


class SerialRunner(Runner):
    """Runs one episode after the other. A subclass has the step loop, in `run_episode`."""

    def run(self, weights: Weights, episodes: EpisodeTable, options: EpisodeOptions) -> EpisodeResults:
        results = EpisodeResults.blank(len(episodes), options)
        behaviour_of = self._behaviour_function(options)
        behaviours = {}
        for row, (candidate, seed, noise_key) in enumerate(episodes.tolist()):
            try:
                last_observation = self.attempt(
                    seed, self.run_episode, weights[candidate], seed, noise_key, options, results, row
                )
                if behaviour_of and not results.scores[row, FAILURE]:
                    behaviour = self.attempt(seed, behaviour_of, self.env, last_observation)
                    behaviours[row] = np.array(behaviour, np.float64).ravel()
            except Exception as error:
                self.fail_episode(error, seed, results, row)
        if behaviour_of:
            results.behaviours = _as_matrix(behaviours, len(episodes))
        return results

    @abstractmethod
    def run_episode(
        self, weights: Weights, seed: int, noise_key: int, options: EpisodeOptions, results: EpisodeResults, row: int
    ) -> Any:
        """Run an episode on `self.env`, fill that row of `results`, and return the last observation."""

    def _behaviour_function(self, options: EpisodeOptions) -> Callable[[Any, Any], Any] | None:
        """The user's `rollout.behaviour`, if there is one and behaviours are wanted."""
        reference = self.runner_spec.settings.behaviour
        if not (options.behaviours and reference):
            return None
        function: Callable[[Any, Any], Any] = self.runner_spec.env_factory.find(reference)
        return function


def _as_matrix(behaviours: dict[int, Array], count: int) -> Array:
    """The row of a failed episode, which has no behaviour, stays zero."""
    size = max((len(behaviour) for behaviour in behaviours.values()), default=0)
    matrix = np.zeros((count, size))
    for row, behaviour in behaviours.items():
        matrix[row] = behaviour
    return matrix
