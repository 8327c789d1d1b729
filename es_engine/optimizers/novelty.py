"""Novelty search: OpenAI-ES that climbs towards behaviours unlike those seen so far."""

from typing import Any, ClassVar

import numpy as np

from es_engine import validation
from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.optimizers.base import Start, StoredClass
from es_engine.optimizers.candidates import Candidates
from es_engine.optimizers.openai import OpenAIES
from es_engine.optimizers.options import forwards_options
from es_engine.optimizers.shaping import finite_scores
from es_engine.optimizers.streams import generator
from es_engine.storage import Tree
from es_engine.storage.records import Stored
from es_engine.validation import LARGEST

_DISTANCES_PER_BLOCK = 1 << 20  # limits the memory of a nearest-neighbour search


class NSES(OpenAIES):
    """NS-ES (Conti et al. 2018, algorithm 1). Fitness plays no part in the step.

    The paper runs one more episode for the centre's behaviour. Here the archive takes the candidate's behaviour that
    is nearest to the generation's mean. The option `agents` is the size of the paper's meta-population: the number of
    centres that share the archive.
    """

    training_defaults: ClassVar[dict[str, Any]] = {"population": 128, "sigma": 0.05, "learning_rate": 0.02}
    uses_behaviour = True
    stored_as = StoredClass("es_engine.optimizers.novelty", "NSES")
    stored: ClassVar[Stored] = {
        "archive": "archive",
        "_agent": "_active_centre",
        "_resting": "_centre_states",
        "_latest": "_centre_behaviours",
    }

    @forwards_options
    def __init__(
        self, x0: Start, *, neighbours: int = 10, agents: int = 1, archive_size: int = 10_000, **options: Any
    ) -> None:
        super().__init__(x0, **options)
        self.neighbours = validation.whole("neighbours", neighbours, 1, 10_000)
        self.agents = validation.whole("agents", agents, 1, 100)
        self.archive_size = validation.whole("archive_size", archive_size, 1, 1_000_000)
        self.archive = np.empty((0, 0))  # one behaviour for each generation, oldest first
        self._active_centre = 0  # the index of the one that is in `centre` and `_rule`
        self._centre_behaviours: list[Array | None] = [None] * self.agents  # the latest of each
        self._centre_states: list[Tree] = []
        if self.agents > 1:
            self._centre_states = [self._active_state()] * self.agents

    def update(self, candidates: Candidates, scores: Array) -> None:
        if len(self.archive) and self.behaviours.shape[1] != self.archive.shape[1]:
            raise UsageError(
                f"behaviours must keep their length of {self.archive.shape[1]}, got {self.behaviours.shape[1]}"
            )
        valid = (np.abs(self.behaviours) <= LARGEST).all(axis=1)  # a failed candidate's row is NaN
        novelty = np.full(len(scores), np.nan)
        if valid.any():
            behaviours = self.behaviours[valid]
            self._add_to_archive(_nearest_to_mean(behaviours))
            novelty[valid] = self._novelty(behaviours)
        self._follow(candidates, self._utilities(scores, finite_scores(novelty)))
        if self.agents > 1:
            self._switch_centre()

    def _utilities(self, scores: Array, novelty: Array) -> Array:
        return self._shape(novelty)

    def _novelty(self, behaviours: Array) -> Array:
        """Each behaviour's mean distance to the nearest `neighbours` in the archive."""
        # Equal behaviours must tie exactly, and a matrix product may round equal rows differently.
        distinct, distinct_index = np.unique(behaviours, axis=0, return_inverse=True)
        origin = self.archive[-1]  # near the behaviours, so that |a|² - 2ab + |b|² loses few digits
        archive = self.archive - origin
        count = min(self.neighbours, len(archive))
        blocks = len(distinct) * len(archive) // _DISTANCES_PER_BLOCK + 1
        means = []
        for rows in np.array_split(distinct - origin, blocks):
            squared_distances = np.vecdot(rows, rows)[:, None] - 2 * rows @ archive.T + np.vecdot(archive, archive)
            nearest = np.partition(squared_distances, count - 1, axis=1)[:, :count]
            means.append(np.sqrt(nearest.clip(min=0)).mean(axis=1))
        return np.concatenate(means)[distinct_index.ravel()]

    def _add_to_archive(self, behaviour: Array) -> None:
        self._centre_behaviours[self._active_centre] = behaviour.copy()
        earlier = self.archive.reshape(-1, len(behaviour))  # the empty archive has no columns yet
        self.archive = np.vstack([earlier, behaviour])[-self.archive_size :]

    def _active_state(self) -> Tree:
        return {"centre": self.centre.copy(), "rule": self._rule.state()}

    def _switch_centre(self) -> None:
        """Put the active centre and its step rule aside, and take those of the next generation."""
        self._keep_centre_inside()
        self._centre_states[self._active_centre] = self._active_state()
        self._active_centre = self._choose_centre()
        state = self._centre_states[self._active_centre]
        self.centre = state["centre"].copy()
        self._rule.load_state(state["rule"])

    def _choose_centre(self) -> int:
        """Give each centre one turn. After that, pick one with a chance in proportion to its novelty."""
        for index, behaviour in enumerate(self._centre_behaviours):
            if behaviour is None:
                return index
        novelty = self._novelty(np.array(self._centre_behaviours)) + 1e-300  # so that the sum is never zero
        rng = generator(self.seed, self.generation, "agent")
        return int(rng.choice(self.agents, p=novelty / novelty.sum()))


class NSRES(NSES):
    """NSR-ES (Conti et al. 2018, algorithm 2): a weighted mean of shaped fitness and shaped novelty."""

    stored_as = StoredClass("es_engine.optimizers.novelty", "NSRES")

    @forwards_options
    def __init__(self, x0: Start, *, fitness_weight: float = 0.5, **options: Any) -> None:
        super().__init__(x0, **options)
        self.fitness_weight = validation.between("fitness_weight", fitness_weight, 0, 1)

    def _utilities(self, scores: Array, novelty: Array) -> Array:
        return self.fitness_weight * self._shape(scores) + (1 - self.fitness_weight) * self._shape(novelty)


def _nearest_to_mean(behaviours: Array) -> Array:
    squared_distances = ((behaviours - behaviours.mean(axis=0)) ** 2).sum(axis=1)
    nearest: Array = behaviours[squared_distances.argmin()]
    return nearest
