"""What the two runners that use the fused loop have in common."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.policies.actor import Actor
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import EpisodeTable, Runner, Weights
from es_engine.rollouts.tasks.base import KernelTask
from es_native.episodes import SEED, episode_loop

RunLoop = Callable[[Array, bool, int, int], int]
"""The fused loop, with the arguments that are left: `states`, `resets`, `started` and `rounds`."""


class FusedRunner(Runner):
    """Runs a task and a policy together in compiled code. A subclass says how it drives the loop."""

    can_hang = False

    def _compile(self, task: KernelTask) -> None:
        (architecture,) = self.runner_spec.architectures.values()
        self._kernel_task = task
        self._actor = Actor(architecture, self.width)
        self._loop = episode_loop(task.dynamics, architecture.kernel_spec)

    @abstractmethod
    def _drive(self, loop: RunLoop, weights: Weights, episodes: EpisodeTable, resets: bool) -> None:
        """Call the loop until these episodes have ended."""

    def _run_rows(
        self,
        weights: Weights,
        episodes: EpisodeTable,
        options: EpisodeOptions,
        results: EpisodeResults,
        rows: range,
        resets: bool = True,
    ) -> None:
        """An exception in a user's task ends all lanes. Each half then runs alone, so that only the faulty fail."""
        chosen = slice(rows.start, rows.stop)
        loop = self._bound_loop(weights, episodes, options, results, chosen)
        try:
            with self._kernel_task.naming_slips():
                self._drive(loop, weights, episodes[chosen], resets)
            return
        except UsageError:
            raise
        except Exception as error:
            if len(rows) == 1:
                self.fail_episode(error, episodes[rows.start, SEED], results, rows.start)
                return
        middle = len(rows) // 2
        for half in (rows[:middle], rows[middle:]):
            self._run_rows(weights, episodes, options, results, half, resets)

    def _bound_loop(
        self, weights: Weights, episodes: EpisodeTable, options: EpisodeOptions, results: EpisodeResults, rows: slice
    ) -> RunLoop:
        self._actor.configure(options.filters[0], options.noise)
        complete_weights = self._actor.architecture.network.complete(weights)
        results.info[rows] = 0.0  # The kernel adds to these totals, and this may be a second attempt.
        limits = (options.limit, options.shift, *options.clip)
        outputs: tuple[Any, ...] = (
            results.scores[rows],
            results.moments[0][rows],
            results.behaviours[rows],
            results.info_indices(self._kernel_task.info_names, options),
            results.info[rows],
        )
        address = self._actor.address
        chosen = episodes[rows]

        def loop(states: Array, resets: bool, started: int, rounds: int) -> int:
            return self._loop(address, states, complete_weights, chosen, resets, *limits, *outputs, started, rounds)

        return loop
