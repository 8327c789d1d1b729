"""The genetic algorithm of deep neuroevolution."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from es_engine import validation
from es_engine.arrays import Array
from es_engine.cluster import shared_array
from es_engine.optimizers.base import Start, StoredClass
from es_engine.optimizers.candidates import Candidates, TablePlan
from es_engine.optimizers.options import forwards_options
from es_engine.optimizers.table import TableOptimizer
from es_engine.storage.records import Stored
from es_native.perturbation import perturb

_MOST_DEFAULT_PARENTS = 20  # The paper has 20 for a population of 1,000.
_TRIALS_TO_FINALISTS = 3  # a ratio. The paper has 30 trials for each of 10 finalists.


@dataclass(frozen=True, eq=False)
class ChildrenPlan(TablePlan):
    """Candidate i comes from parents[parent_of[i]]. The first ones are its children, and the others its copies."""

    parents: Array
    parent_of: Array
    children: int

    def _build(self, start: int, rows: Array) -> None:
        table = shared_array(self.table)
        for row, index in enumerate(range(start, start + len(rows))):
            parent = self.parents[self.parent_of[index]]
            if index < self.children:
                perturb(parent, self.scale, table, self.offsets, False, index, rows[row : row + 1])
            else:
                rows[row] = parent


class GA(TableOptimizer):
    """The genetic algorithm of Such et al. (2017): truncation selection, Gaussian mutation and one elite.

    The elite is the first of the parents, and `centre` only shows it. Each generation ends with unchanged copies of the
    best parents, the finalists. Without `elite_fraction` that is one copy of the elite, and any better child replaces
    it. With it, each finalist has several trials, and only the finalist with the best mean can be the next elite.
    """

    training_defaults: ClassVar[dict[str, Any]] = {"population": 128, "sigma": 0.1, "elite_fraction": 0.25}
    stored_as = StoredClass("es_engine.optimizers.ga", "GA")
    stored: ClassVar[Stored] = {"parents": "_parents"}

    @forwards_options
    def __init__(self, x0: Start, *, parents: int | None = None, elite_fraction: float = 0.0, **options: Any) -> None:
        super().__init__(x0, **options)
        if parents is None:
            parents = min(max(2, self.population // 8), _MOST_DEFAULT_PARENTS)
        self._parent_count = self._checked_vector_count("parents", parents, self.population)
        copies = int(validation.between("elite_fraction", elite_fraction, 0, 0.9) * self.population)
        self._finalists, self._trials = _finalists_and_trials(copies, self._parent_count)
        self._parents = self.centre.astype(self.dtype)[None]

    def update(self, candidates: Candidates, scores: Array) -> None:
        finalists, children = self._finalists_and_children()
        finalist_scores = (scores[children:] / self._trials).reshape(finalists, self._trials).sum(axis=1)
        # The individuals: first the finalists, so that they win a tie, and then the children.
        candidate_of = np.concatenate([children + self._trials * np.arange(finalists), np.arange(children)])
        individual_scores = np.concatenate([finalist_scores, scores[:children]])
        elite = np.argmax(finalist_scores if self._trials > 1 else individual_scores)
        best_first = np.argsort(-individual_scores, kind="stable")
        chosen = [elite, *best_first[best_first != elite][: self._parent_count - 1]]
        self._parents = candidates[candidate_of[chosen]]
        self.centre = self._parents[0].astype(np.float64)

    def _draw(self, rngs: list[np.random.Generator]) -> Candidates:
        (rng,) = rngs
        finalists, children = self._finalists_and_children()
        plan = super()._draw(rngs).plan
        of_children = rng.integers(len(self._parents), size=children)
        parent_of = np.concatenate([of_children, np.repeat(np.arange(finalists), self._trials)])
        return Candidates(ChildrenPlan(**vars(plan), parents=self._parents, parent_of=parent_of, children=children))

    def _finalists_and_children(self) -> tuple[int, int]:
        """Their numbers in this generation. The first one has x0 as its only parent."""
        finalists = min(self._finalists, len(self._parents))
        return finalists, self.population - finalists * self._trials


def _finalists_and_trials(copies: int, parents: int) -> tuple[int, int]:
    """Divide the unchanged copies. A contest needs two finalists with two trials each; else there is only the elite."""
    finalists = min(max(2, math.isqrt(copies // _TRIALS_TO_FINALISTS)), parents)
    trials = copies // finalists
    if finalists < 2 or trials < 2:
        return 1, 1
    return finalists, trials
