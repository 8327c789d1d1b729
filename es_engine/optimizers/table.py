"""Optimizers whose directions are windows of the noise table, so that a population takes no memory."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from es_engine import validation
from es_engine.arrays import Array
from es_engine.cluster import Recipe
from es_engine.errors import UsageError
from es_engine.optimizers.base import Optimizer
from es_engine.optimizers.candidates import Plan, TablePlan
from es_engine.optimizers.convergence import SMALLEST
from es_engine.optimizers.noise import LARGEST_TABLE, NoiseTable, default_table_size, table_checksum
from es_engine.storage import Tree


class TableOptimizer(Optimizer):
    """Candidates are centre + scale * ε, and with `mirrored` also centre - scale * ε, for a window ε of the table."""

    def __init__(self, x0: ArrayLike, *, table_size: int | None = None, **options: Any) -> None:
        super().__init__(x0, **options)
        if 2 * self.dimension > LARGEST_TABLE:
            raise UsageError(f"x0 has {self.dimension:,} parameters, and the limit is {LARGEST_TABLE // 2:,}")
        size = default_table_size(self.dimension) if table_size is None else table_size
        self._table = NoiseTable(validation.whole("table_size", size, max(2 * self.dimension, 1000), LARGEST_TABLE))
        self._offsets = np.empty(0, np.int64)  # of this generation's directions
        self._resolved(table_size=self._table.length)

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

    def _scale(self) -> float | Array:
        """The standard deviation of the candidates: one number, or one a parameter."""
        return self.sigma

    def _limit(self, sigmas: Array) -> float:
        """Keep a standard deviation for each parameter positive, finite and within the box. Return their mean."""
        np.clip(sigmas, SMALLEST, validation.LARGEST, out=sigmas)
        if self.bounds is not None:
            np.minimum(sigmas, self.bounds.width, out=sigmas)
        return float(sigmas.sum() / len(sigmas))

    def _plan(self, rngs: list[np.random.Generator]) -> Plan:
        directions = self.population // 2 if self.mirrored else self.population
        places = self._table.length - self.dimension + 1
        self._offsets = np.concatenate([rng.integers(places, size=directions) for rng in rngs])
        centre, scale = self.centre.astype(self.dtype), np.array(self._scale(), self.dtype, ndmin=1)
        return TablePlan(centre, scale, self._table, self._offsets, self.mirrored, self._confinement())

    def _weighted_sum(self, weights: Array, *, squared: bool = False) -> Array:
        """Σ weights[i] * ε[i] over this generation's directions, or Σ weights[i] * ε[i]²."""
        used = weights.nonzero()[0]
        if not len(used):
            return np.zeros(self.dimension)
        return self._table.weighted_sum(
            self._offsets[used], weights[used], self.dimension, squared=squared, parallel_map=self.parallel_map
        )
