"""The limited-memory matrix adaptation evolution strategy."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from es_engine import validation
from es_engine.arrays import Array
from es_engine.cluster import shared_array
from es_engine.optimizers.base import Start, StoredClass
from es_engine.optimizers.candidates import Candidates, TablePlan
from es_engine.optimizers.convergence import SMALLEST_STD, Convergence
from es_engine.optimizers.options import forwards_options
from es_engine.optimizers.start import small_population
from es_engine.optimizers.table import TableOptimizer
from es_engine.storage.records import Stored
from es_native.perturbation import stretch
from es_native.ranking import by_ranking

_MOST_DIRECTIONS = 100
_LEAST_STDS_PER_WIDTH = 3  # of the box
_LEAST_PARAMETERS_PER_CANDIDATE = 4  # With fewer, the paper's learning rates would come near 1, or pass it.


@dataclass(frozen=True, eq=False)
class StretchedPlan(TablePlan):
    """Candidates centre + scale * d, where d is a window z of the table, stretched along each direction in turn."""

    directions: Array
    rates: Array

    def _build(self, start: int, rows: Array) -> None:
        table = shared_array(self.table)
        for row, offset in zip(rows, self.offsets[start:], strict=False):
            step = table[offset : offset + len(row)].astype(np.float64)
            stretch(self.directions, self.rates, step)
            step *= self.scale
            np.add(self.centre, step, out=row)


class LMMAES(TableOptimizer):
    """LM-MA-ES (Loshchilov, Glasmachers and Beyer 2019, algorithm 1).

    In place of a covariance matrix, it learns about 3 ln n directions along which the steps are longer. Each is an
    evolution path, with a memory four times as long as that of the one before.
    """

    training_defaults: ClassVar[dict[str, Any]] = {"sigma": 0.1}
    _takes_each_std = True
    _folds_bounds = True
    stored_as = StoredClass("es_engine.optimizers.lm_ma_es", "LMMAES")
    stored: ClassVar[Stored] = {
        "directions": "_directions",
        "path": "_path_sigma",
        "convergence": "_convergence",
        "relative_stds": "_relative_stds",
    }

    @forwards_options
    def __init__(self, x0: Start, *, directions: int | None = None, **options: Any) -> None:
        super().__init__(x0, **options)
        if directions is None:
            directions = small_population(self._free_dimension)  # The paper has one formula for both.
        count = self._checked_vector_count("directions", directions, _MOST_DIRECTIONS)

        n = max(self._free_dimension, _LEAST_PARAMETERS_PER_CANDIDATE * self.population)  # for the rates only
        self._c_sigma = 2 * self.population / n
        self._c_d = 1 / (1.5 ** np.arange(count) * n)  # how much each direction stretches the steps
        self._c_c = self.population / (4.0 ** np.arange(count) * n)  # how fast each direction is learnt
        weights = np.log((self.population // 2 + 0.5) / np.arange(self.population, 0, -1)).clip(min=0)
        self._weights = weights / weights.sum()  # in the order worst to best

        stds = self._first_stds
        if self.bounds is not None and not self._is_fixed:
            stds = np.minimum(stds, self._widths() / _LEAST_STDS_PER_WIDTH)
        self.sigma = float(np.max(stds))
        self._relative_stds = 0.0 if self._is_fixed else stds / self.sigma
        self._directions = np.zeros((count, self.dimension), self.dtype)
        self._path_sigma = np.zeros(self.dimension)
        self._convergence = Convergence(self.centre[self._free], self.sigma)

    def update(self, candidates: Candidates, scores: Array) -> None:
        if not self._convergence.record(scores, self._named_space):
            return
        plan = self._with_plan(candidates).plan
        assert isinstance(plan, StretchedPlan)
        weights = by_ranking(scores, self._weights)
        mu_eff = 1 / float(weights @ weights)
        z = np.zeros(self.dimension)  # It stays 0 where the bounds fix a parameter.
        z[self._free] = self._weighted_sum(candidates, weights)[self._free]
        d = z.copy()
        stretch(plan.directions, plan.rates, d)  # It is linear, so this is the weighted sum of the candidates' d.
        self.centre += plan.scale * d

        c_sigma = self._c_sigma
        self._path_sigma = (1 - c_sigma) * self._path_sigma + math.sqrt(mu_eff * c_sigma * (2 - c_sigma)) * z
        directions = np.empty_like(self._directions)  # The plan keeps the old ones.
        for index, c_c in enumerate(self._c_c):
            directions[index] = (1 - c_c) * self._directions[index] + math.sqrt(mu_eff * c_c * (2 - c_c)) * z
        self._directions = directions
        relative_square = float(self._path_sigma @ self._path_sigma) / self._free_dimension
        self.sigma *= math.exp(min(1.0, c_sigma / 2 * (relative_square - 1)))
        self._keep_sigma_in_range()

    def _draw(self, rngs: list[np.random.Generator]) -> Candidates:
        in_use = slice(self._convergence.age)  # one more in each of the first generations
        plan = super()._draw(rngs).plan
        return Candidates(StretchedPlan(**vars(plan), directions=self._directions[in_use], rates=self._c_d[in_use]))

    def _default_population(self) -> int:
        return small_population(self._free_dimension)

    def _scale(self) -> float | Array:
        return self.sigma * self._relative_stds

    def _keep_sigma_in_range(self) -> None:
        """No std outgrows the box, because the candidates would then wrap around it."""
        if self.bounds is not None and not self._is_fixed:
            stds_per_width = np.asarray(self._scale())[self._free] / self._widths()[self._free]
            self.sigma /= max(1.0, _LEAST_STDS_PER_WIDTH * float(stds_per_width.max()))
        self.sigma = min(max(self.sigma, SMALLEST_STD), validation.LARGEST)

    def _stop_reasons(self) -> Iterator[str]:
        yield from super()._stop_reasons()
        if not self._is_fixed:
            stds = np.broadcast_to(self._scale(), self.dimension)
            yield from self._convergence.reasons_for_stds(self.centre, stds, self._free, self._named_space)
