"""The runner for compiled tasks: whole episodes in one kernel call."""

import sys

from es_engine.policies.actor import Actor
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import EpisodeTable, Runner, RunnerSpec, Weights
from es_engine.rollouts.tasks import UnstableStart, compiled_task
from es_native.episodes import FAILURE, SEED, episode_loop
from es_native.failure import Failure

_MOST_LANES = 8
_CACHED_WEIGHTS = 9_000  # The weights of all lanes should fit in the first-level cache. This many take 36 kB.


class CompiledRunner(Runner):
    """Runs the task and the policy together in compiled code, so that no Python runs in a step."""

    name = "compiled"
    can_hang = False

    def __init__(self, runner_spec: RunnerSpec) -> None:
        super().__init__(runner_spec)
        (architecture,) = runner_spec.architectures.values()
        self.task = compiled_task(self.env)
        if self.task.resets:
            lanes_that_fit = _CACHED_WEIGHTS // architecture.kernel_spec.size
            self.width = min(max(1, lanes_that_fit), _MOST_LANES)
        self._actor = Actor(architecture, self.width)
        self._states = self.task.states(self.width)
        self._loop = episode_loop(self.task.dynamics, architecture.kernel_spec)

    def run(self, weights: Weights, episodes: EpisodeTable, options: EpisodeOptions) -> EpisodeResults:
        if not self.task.resets:
            return self.run_from_gymnasium(weights, episodes, options)
        results = EpisodeResults.blank(len(episodes), options)
        self._run_rows(weights, episodes, options, results, range(len(episodes)), kernel_resets=True)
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

    def _run_rows(
        self,
        weights: Weights,
        episodes: EpisodeTable,
        options: EpisodeOptions,
        results: EpisodeResults,
        rows: range,
        kernel_resets: bool,
    ) -> None:
        """An exception in a user's task ends all lanes. Each episode then runs alone, so that only the faulty fail."""
        try:
            self._call_kernel(weights, episodes, options, results, slice(rows.start, rows.stop), kernel_resets)
            return
        except Exception as error:
            if len(rows) == 1:
                self.fail_episode(error, episodes[rows.start, SEED], results, rows.start)
                return
        for row in rows:
            self._run_rows(weights, episodes, options, results, range(row, row + 1), kernel_resets)

    def _call_kernel(
        self,
        weights: Weights,
        episodes: EpisodeTable,
        options: EpisodeOptions,
        results: EpisodeResults,
        rows: slice,
        kernel_resets: bool,
    ) -> None:
        self._actor.configure(options.filters[0], options.noise)
        clip_low, clip_high = options.clip
        results.info[rows] = 0.0  # The kernel adds to these totals, and this may be a second attempt.
        info_indices = results.info_indices(self.task.info_names, options)
        try:
            self._loop(
                self._actor.address,
                self._states,
                self._actor.architecture.network.complete(weights),
                episodes[rows],
                kernel_resets,
                options.limit,
                options.shift,
                clip_low,
                clip_high,
                results.scores[rows],
                results.moments[0][rows],
                results.behaviours[rows],
                info_indices,
                results.info[rows],
                0,  # No episode has started yet.
                sys.maxsize,  # The kernel may take any number of steps before it returns.
            )
        except SystemError as error:
            # An exception in a user's MuJoCo callback, such as a stop, ends the step as an error of MuJoCo's.
            # The kernel then returns normally with the exception pending, which Python reports in this form.
            raise (error.__cause__ or error) from None
