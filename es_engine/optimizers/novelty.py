"""Novelty search: OpenAI-ES that climbs towards behaviours unlike those seen so far."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from es_engine import validation
from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.optimizers.candidates import Candidates
from es_engine.optimizers.openai import OpenAIES
from es_engine.optimizers.shaping import finite_scores
from es_engine.optimizers.streams import generator
from es_engine.storage import Tree
from es_engine.validation import LARGEST

_DISTANCES = 1 << 20  # held at once


class NSES(OpenAIES):
    """NS-ES (Conti et al. 2018, algorithm 1). Fitness plays no part in the step.

    The paper runs one more episode for the centre's behaviour. Here the most typical candidate's stands in for it.
    """

    training_defaults: ClassVar[dict[str, Any]] = {"population": 128, "sigma": 0.05, "learning_rate": 0.02}
    uses_behaviour = True
    saved: ClassVar[tuple[str, ...]] = ("archive", "_agent", "_resting", "_latest")

    def __init__(
        self, x0: ArrayLike, *, neighbours: int = 10, agents: int = 1, archive_size: int = 10_000, **options: Any
    ) -> None:
        super().__init__(x0, **options)
        self.neighbours = validation.whole("neighbours", neighbours, 1, 10_000)
        self.agents = validation.whole("agents", agents, 1, 100)
        self.archive_size = validation.whole("archive_size", archive_size, 1, 1_000_000)
        self.archive = np.empty((0, 0))  # a row a generation, oldest first
        self._agent = 0  # whose centre and step rule are in use
        self._resting: list[Tree] = [self._current_agent()] * self.agents if self.agents > 1 else []
        self._latest: list[Array | None] = [None] * self.agents  # each agent's behaviour

    def update(self, candidates: Candidates, scores: Array) -> None:
        if len(self.archive) and self.behaviours.shape[1] != self.archive.shape[1]:
            raise UsageError(
                f"behaviours must keep their length of {self.archive.shape[1]}, got {self.behaviours.shape[1]}"
            )
        valid = (np.abs(self.behaviours) <= LARGEST).all(axis=1)  # a failed candidate's row is NaN
        novelty = np.full(len(scores), np.nan)
        if valid.any():
            behaviours = self.behaviours[valid]
            self._remember(behaviours[np.argmin(((behaviours - behaviours.mean(axis=0)) ** 2).sum(axis=1))])
            novelty[valid] = self._novelty(behaviours)
        self._follow(self._utilities(scores, finite_scores(novelty)))
        if self.agents > 1:
            self._choose_agent()

    def _utilities(self, scores: Array, novelty: Array) -> Array:
        return self._shape(novelty)

    def _novelty(self, behaviours: Array) -> Array:
        """The mean distance to the nearest `neighbours` in the archive."""
        # Equal behaviours must tie exactly, and a matrix product does not treat all its rows alike.
        distinct, index = np.unique(behaviours, axis=0, return_inverse=True)
        origin = self.archive[-1]  # near the behaviours, so that the expansion below does not cancel
        archive = self.archive - origin
        count = min(self.neighbours, len(archive))
        means = []
        for rows in np.array_split(distinct - origin, len(distinct) * len(archive) // _DISTANCES + 1):
            squares = np.vecdot(rows, rows)[:, None] - 2 * rows @ archive.T + np.vecdot(archive, archive)
            means.append(np.sqrt(np.partition(squares, count - 1, axis=1)[:, :count].clip(min=0)).mean(axis=1))
        return np.concatenate(means)[index.ravel()]

    def _remember(self, behaviour: Array) -> None:
        self._latest[self._agent] = behaviour.copy()
        self.archive = np.vstack([self.archive.reshape(-1, len(behaviour)), behaviour])[-self.archive_size :]

    def _current_agent(self) -> Tree:
        return {"centre": self.centre.copy(), "rule": self._rule.state()}

    def _choose_agent(self) -> None:
        """Give each agent a turn, and from then on pick one with a chance in proportion to its novelty."""
        self._keep_centre_inside()
        self._resting[self._agent] = self._current_agent()
        if waiting := [agent for agent, behaviour in enumerate(self._latest) if behaviour is None]:
            self._agent = waiting[0]
        else:
            novelty = self._novelty(np.array(self._latest)) + 1e-300
            rng = generator(self.seed, self.generation, "agent")
            self._agent = int(rng.choice(self.agents, p=novelty / novelty.sum()))
        self.centre = self._resting[self._agent]["centre"].copy()
        self._rule.load_state(self._resting[self._agent]["rule"])


class NSRES(NSES):
    """NSR-ES (Conti et al. 2018, algorithm 2): a weighted mean of shaped fitness and shaped novelty."""

    def __init__(self, x0: ArrayLike, *, fitness_weight: float = 0.5, **options: Any) -> None:
        super().__init__(x0, **options)
        self.fitness_weight = validation.between("fitness_weight", fitness_weight, 0, 1)

    def _utilities(self, scores: Array, novelty: Array) -> Array:
        return self.fitness_weight * self._shape(scores) + (1 - self.fitness_weight) * self._shape(novelty)
