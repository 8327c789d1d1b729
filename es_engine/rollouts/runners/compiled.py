"""The runner for compiled tasks: whole episodes in one kernel call."""

import sys

from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import EpisodeTable, RunnerSpec, Weights
from es_engine.rollouts.runners.fused import FusedRunner, RunLoop
from es_engine.rollouts.tasks import UnstableStart, compiled_task
from es_native.episodes import FAILURE, SEED
from es_native.failure import Failure

_CACHED_WEIGHTS = 9_000  # The weights of all lanes should fit in the first-level cache. This many take 36 kB.


class CompiledRunner(FusedRunner):
    """Runs whole episodes of a compiled task in one call, so that no Python runs in a step."""

    name = "compiled"

    def __init__(self, runner_spec: RunnerSpec) -> None:
        super().__init__(runner_spec)
        (architecture,) = runner_spec.architectures.values()
        self.task = compiled_task(self.env)
        lanes_that_fit = _CACHED_WEIGHTS // architecture.kernel_spec.size
        self.width = min(max(1, lanes_that_fit), self.task.most_lanes)
        self._states = self.task.states(self.width)
        self._compile(self.task)

    def run(self, weights: Weights, episodes: EpisodeTable, options: EpisodeOptions) -> EpisodeResults:
        if not self.task.resets:
            return self.run_from_gymnasium(weights, episodes, options)
        results = EpisodeResults.blank(len(episodes), options)
        self._run_rows(weights, episodes, options, results, range(len(episodes)))
        return results

    def run_from_gymnasium(self, weights: Weights, episodes: EpisodeTable, options: EpisodeOptions) -> EpisodeResults:
        """Like `run`, but each episode starts in the state that Gymnasium's `reset` gives for its seed."""
        results = EpisodeResults.blank(len(episodes), options)
        for row, seed in enumerate(episodes[:, SEED].tolist()):
            try:
                observation = self.task.start(seed, self._states[0])
            except UnstableStart:
                results.scores[row, FAILURE] = Failure.UNSTABLE
                continue
            kernel_resets = observation is None  # A user's own task has only its compiled reset.
            if not kernel_resets:
                self._actor.write[0](observation)
            self._run_rows(weights, episodes, options, results, range(row, row + 1), kernel_resets)
            if self.task.was_unstable(self._states[0]):
                results.scores[row, FAILURE] = Failure.UNSTABLE
        return results

    def _drive(self, loop: RunLoop, weights: Weights, episodes: EpisodeTable, resets: bool) -> None:
        try:
            loop(self._states, resets, 0, sys.maxsize)  # The kernel may take any number of steps before it returns.
        except SystemError as error:
            # An exception in a user's MuJoCo callback, such as a stop, ends the step as an error of MuJoCo's.
            # The kernel then returns normally with the exception pending, which Python reports in this form.
            raise (error.__cause__ or error) from None
