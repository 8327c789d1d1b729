"""The restarts of full and separable CMA-ES: when a descent ends, and how the next one begins."""

import functools
from typing import Any, ClassVar

from es_engine import validation
from es_engine.arrays import Array
from es_engine.optimizers.adaptation import CovarianceAdaptation
from es_engine.optimizers.base import Optimizer, Start
from es_engine.optimizers.bipop import Bipop
from es_engine.optimizers.options import forwards_options
from es_engine.optimizers.progress import stds_by_size
from es_engine.optimizers.reasons import came_to_rest, has_converged
from es_engine.optimizers.restarts import restart
from es_engine.optimizers.streams import generator
from es_engine.storage import Tree
from es_engine.storage.records import Stored

# A restart keeps these stored attributes. The others belong to one descent, and take their first values again.
_OUTLAST_A_RESTART = {
    "generation",
    "evaluations",
    "best_fitness",
    "_best",
    "_failed_generations",
    "restarted",
    "_start",
    "_revision",
    "converged_before",
    "last_stall",
    "_pending_batches",
}


class RestartingAdaptation(CovarianceAdaptation):
    """Begins again by IPOP or BIPOP, until it has done so `restarts` times with a larger population."""

    stored: ClassVar[Stored] = {
        "restarted": "restarted",
        "converged_before": "converged_before",
        "last_stall": "last_stall",
    }
    stored_if_set: ClassVar[Stored] = {"bipop": "_bipop", "restarted_at": "_restarted_at"}

    @forwards_options
    def __init__(self, x0: Start, *, restarts: int = 0, bipop: bool = False, **options: Any) -> None:
        super().__init__(x0, **options)
        self.restarts = validation.whole("restarts", restarts, 0, 10**9)
        self.restarted = 0
        self.converged_before = False  # in a descent before this one
        self.last_stall = ""  # why the latest of those descents that did not converge ended
        self._bipop: Bipop | None = None
        if validation.flag("bipop", bipop):
            self._bipop = Bipop(self.population, self._first_stds, self._has_discrete)
        else:
            self._record_options(bipop=None)  # left out, as in the files of release 0.1.0
        # With overlap: the generation that followed the last restart.
        self._restarted_at = -self._overlap_lag if self._overlap_lag else None

    def load_state(self, tree: Tree) -> None:
        added = {"converged_before": tree.get("restarted", 0) > 0, "last_stall": ""}
        super().load_state(added | tree)  # release 0.1.0 lacks these

    def _is_from_earlier_search(self) -> bool:
        return self._restarted_at is not None and self.generation < self._restarted_at + self._overlap_lag

    def _end_generation(self) -> None:
        super()._end_generation()
        self._restart_if_due()

    def _restart_if_due(self) -> None:
        larger_restarts = self.restarted if self._bipop is None else self._bipop.large_restarts
        if larger_restarts >= self.restarts or self._is_fixed:
            return
        reasons = self.stop()
        if came_to_rest(reasons):
            if has_converged(reasons):
                self.converged_before = True
            else:
                self.last_stall = "; ".join(reasons)
            self._restart_descent()
        elif self._bipop is not None and not reasons and self._is_not_worth_finishing(self._bipop):
            self._restart_descent()

    def _is_not_worth_finishing(self, bipop: Bipop) -> bool:
        """Half of a descent goes into the last digits, which matter only at the best optimum."""
        if bipop.is_small and self._failed_generations and not self._convergence.age:  # f is undefined at its start
            return not self._is_from_earlier_search()
        if bipop.is_overdue(self.evaluations) and not self._convergence.is_above(bipop.best_score):
            return True
        if not self.restarted:
            return False
        return self._convergence.cannot_catch_up(bipop.best_score, bipop.settled_per_gap, self.population)

    def _restart_descent(self) -> None:
        """By IPOP (Auger and Hansen 2005), begin again from x0 with twice the population. Or do as BIPOP says."""
        stds = self._first_stds
        if len(self._neglected_parameters()) and self._revision > 1:
            stds = stds_by_size(self._x0(), self._confined_centre(), stds, self._stds())
        if self._bipop is None:
            self._begin_descent(self._start, stds, 2 * self.population)
            return
        if stds is not self._first_stds:
            self._bipop.first_stds = stds
        best_score = self.best_fitness if self.direction == "max" else -self.best_fitness
        self._bipop.end_descent(self.evaluations, best_score, self._central_image())
        rng = generator(self.seed, self.generation, "restart")
        self._begin_descent(*self._bipop.next_descent(self._start, rng, has_failed=self._failed_generations > 0))

    def _begin_descent(self, centre: Array, stds: float | Array, population: int) -> None:
        """The constructor of a user's subclass does not run again, and all of that subclass's attributes are kept."""
        constructor = functools.partial(
            RestartingAdaptation.__init__,
            sigma=stds,
            population=min(population, self._largest_population()),
            bounds=None if self.bounds is None else {"lb": self.bounds.lower, "ub": self.bounds.upper},
        )
        of_this_descent = {"_constants", *self._declared("stored").values()} - _OUTLAST_A_RESTART
        keep = vars(self).keys() - of_this_descent
        x0 = centre.copy()
        if self.bounds is not None:
            self.bounds.fold(x0)
        restart(self, x0.astype(self.dtype), self.seed, keep, constructor)
        self.centre = centre.copy()  # folding and unfolding may have changed its last bits
        self._constants = self._derive_constants()  # for the revision and the overlap that were kept
        self.restarted += 1
        if self._overlap_lag:
            self._restarted_at = self.generation
        if self._constraint_state is not None:
            self._constraint_state.restart()
        if self._choice_probabilities is not None:
            self._choice_probabilities.reset()
        if self._named_space is not None:
            self._keep_in_range()

    def _central_image(self) -> Array:
        """Of all the mirror images of the centre that give the same candidate, the one in the box."""
        centre = self.centre.copy()
        if self.bounds is not None:
            self.bounds.fold(centre)
            centre = self.bounds.unfold(centre)
        return centre if self._named_space is None else self._named_space.reflected(centre)


def allow_restarts(optimizer: Optimizer, restarts: int) -> None:
    """Let a stored search that had no restarts go on, as if it had always had these."""
    assert isinstance(optimizer, RestartingAdaptation)
    optimizer.restarts = restarts
    optimizer._record_options(restarts=restarts)
    optimizer._restart_if_due()
