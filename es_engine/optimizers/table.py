"""Optimizers whose directions are windows of the noise table, so that a population takes no memory."""

import warnings
from typing import Any

import numpy as np

from es_engine import validation
from es_engine.arrays import Array
from es_engine.cluster import Recipe
from es_engine.errors import UsageError
from es_engine.optimizers.base import Optimizer, Start
from es_engine.optimizers.candidates import Candidates, TablePlan
from es_engine.optimizers.convergence import SMALLEST_STD
from es_engine.optimizers.noise import LARGEST_TABLE, NoiseTable, default_table_size, table_checksum
from es_engine.optimizers.options import forwards_options
from es_engine.storage import Tree

_MOST_NUMBERS_IN_PLAN = 250_000_000  # Each generation sends them to every node.


class TableOptimizer(Optimizer):
    """Candidates are centre + scale * ε, and with `mirrored` also centre - scale * ε, for a window ε of the table."""

    @forwards_options
    def __init__(self, x0: Start, *, table_size: int | None = None, **options: Any) -> None:
        super().__init__(x0, **options)
        if 2 * self.dimension > LARGEST_TABLE:
            raise UsageError(f"x0 has {self.dimension:,} parameters, and the limit is {LARGEST_TABLE // 2:,}")
        if table_size is None:
            table_size = default_table_size(self.dimension)
        smallest = max(2 * self.dimension, 1000)
        self._table = NoiseTable(validation.whole("table_size", table_size, smallest, LARGEST_TABLE))
        self._record_options(table_size=self._table.length)

    @property
    def tables(self) -> list[Recipe]:
        return [self._table]

    def state(self) -> Tree:
        return {**super().state(), "table_checksum": table_checksum()}

    def load_state(self, tree: Tree) -> None:
        if tree.get("table_checksum", table_checksum()) != table_checksum():
            problem = f"the noise table of NumPy {np.__version__} differs from the one that this state was saved with"
            if tree["_batches"]:
                raise UsageError(f"{problem}, so its candidates cannot be rebuilt; install the NumPy that saved it")
            warnings.warn(f"{problem}; the run goes on, but will not repeat to the bit", RuntimeWarning, stacklevel=2)
        super().load_state(tree)

    def _checked_vector_count(self, option: str, count: Any, most: int) -> int:
        """For an option that says how many whole vectors each plan holds."""
        checked = validation.whole(option, count, 1, most)
        if checked * self.dimension > _MOST_NUMBERS_IN_PLAN:
            raise UsageError(
                f"{checked:,} {option} of {self.dimension:,} parameters pass the limit of {_MOST_NUMBERS_IN_PLAN:,} "
                f"numbers; lower {option}, or use sep-cma"
            )
        self._record_options(**{option: checked})
        return checked

    def _scale(self) -> float | Array:
        """The standard deviation of the candidates: one number, or one for each parameter."""
        return self.sigma

    def _clip_sigmas(self, sigmas: Array) -> float:
        """Keep a standard deviation for each parameter positive, finite and within the box. Return their mean."""
        np.clip(sigmas, SMALLEST_STD, validation.LARGEST, out=sigmas)
        if self.bounds is not None:
            np.minimum(sigmas, self._widths(), out=sigmas)
        if self._named_space is not None:
            np.maximum(sigmas, self._least_stds(), out=sigmas)
        return float(sigmas.sum() / len(sigmas))

    def _draw(self, rngs: list[np.random.Generator]) -> Candidates:
        directions = self.population // 2 if self.mirrored else self.population
        windows = self._table.length - self.dimension + 1
        scale = self._scale() if self._named_space is None else np.maximum(self._scale(), self._least_stds())
        offsets = np.concatenate([rng.integers(windows, size=directions) for rng in rngs])
        return self._table_candidates(self.centre.astype(self.dtype), np.array(scale, self.dtype, ndmin=1), offsets)

    def _table_candidates(self, centre: Array, scale: Array, offsets: Array) -> Candidates:
        return Candidates(TablePlan(centre, scale, self._table, offsets, self.mirrored, self._confinement()))

    def _candidates_tree(self, candidates: Candidates) -> Tree:
        plan = candidates.plan
        assert isinstance(plan, TablePlan)
        return {"centre": plan.centre, "scale": plan.scale, "offsets": plan.offsets}

    def _candidates_from(self, tree: Tree) -> Candidates:
        return self._table_candidates(tree["centre"], tree["scale"], tree["offsets"])

    def _weighted_sum(self, candidates: Candidates, weights: Array, *, squared: bool = False) -> Array:
        """Σ weights[i] * ε[i] over the candidates' directions, or Σ weights[i] * ε[i]²."""
        used = weights.nonzero()[0]
        if not len(used):
            return np.zeros(self.dimension)
        offsets = table_offsets(self._with_plan(candidates))[used]
        return self._table.weighted_sum(
            offsets, weights[used], self.dimension, squared=squared, parallel_map=self.parallel_map
        )


def table_offsets(candidates: Candidates) -> Array:
    """Where each direction of the candidates begins in the noise table."""
    assert isinstance(candidates.plan, TablePlan)
    return candidates.plan.offsets
