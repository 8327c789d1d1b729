"""The bookkeeping of ask and tell, which every optimizer shares."""

import math
import os
import secrets
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from es_engine import validation
from es_engine.arrays import Array
from es_engine.cluster import Recipe
from es_engine.errors import UsageError
from es_engine.optimizers.blas import one_thread
from es_engine.optimizers.bounds import Bounds
from es_engine.optimizers.candidates import Candidates, MatrixPlan, Plan
from es_engine.optimizers.noise import ParallelMap
from es_engine.optimizers.options import call_options, option_names, plain, unknown_option
from es_engine.optimizers.results import ordered_results
from es_engine.optimizers.shaping import finite_scores
from es_engine.optimizers.stateful import Stateful
from es_engine.optimizers.streams import generator
from es_engine.storage import Tree, save_tree
from es_engine.validation import LARGEST

LARGEST_POPULATION = 10_000_000
_PATIENCE = 10  # generations without information, in a row, before `stop` says so


class Optimizer(Stateful, ABC):
    """Ask for candidates, evaluate them, and tell their fitness.

    An algorithm implements `sample` and `update`, moves `centre`, and lists its other changing attributes in `saved`.
    """

    training_defaults: ClassVar[dict[str, Any]] = {}  # the options of es-train where no preset applies
    default_policy: ClassVar[str] = "linear"
    can_grow: ClassVar[bool] = False  # `update` copes with any number of batches of `population`
    uses_behaviour: ClassVar[bool] = False  # `update` reads `behaviours`
    mirrored: ClassVar[bool] = False  # candidates 2k and 2k + 1 lie opposite each other

    saved: ClassVar[tuple[str, ...]] = (
        *("centre", "sigma", "population", "generation", "evaluations", "best_fitness"),
        *("_best", "_batches", "_flat", "_failed"),
    )
    _options: dict[str, Any]

    def __new__(cls, *positional: Any, **keywords: Any) -> Self:
        optimizer = super().__new__(cls)
        optimizer._options = call_options(cls, positional, keywords)  # here, so that a subclass need do nothing
        return optimizer

    def __init__(
        self,
        x0: ArrayLike,
        *,
        sigma: float = 0.1,
        population: int | None = None,
        seed: int | None = 0,
        direction: str = "min",
        bounds: Any = None,
        **others: Any,
    ) -> None:
        for name in others:
            raise unknown_option(
                f"option of {type(self).__name__}", name, [*option_names(type(self)), "seed", "direction"]
            )
        self.centre = _starting_point(x0)  # float64, whatever the type of the candidates
        self.dimension = len(self.centre)
        self.dtype = np.dtype(np.float32 if np.asarray(x0).dtype == np.float32 else np.float64)
        self.sigma = validation.positive("sigma", sigma)
        size = self._default_population() if population is None else population
        self.population = size = validation.whole("population", size, 2, LARGEST_POPULATION)
        if self.mirrored and size % 2:
            raise UsageError(f"population must be even for mirrored sampling, got {size}; use {size - 1} or {size + 1}")
        self.seed = secrets.randbits(63) if seed is None else validation.whole("seed", seed, 0, 2**64 - 1)
        self.direction = validation.choice("direction", direction, ("min", "max"))
        self.bounds = None if bounds is None else Bounds(bounds, self.dimension, self.dtype)
        self._resolved(sigma=self.sigma, population=size)
        if self.bounds is not None:
            self.bounds.clip(self.centre)
            self._resolved(bounds=[self.bounds.lower, self.bounds.upper])

        self.generation = 0
        self.evaluations = 0
        self.best_fitness = math.inf if self.direction == "min" else -math.inf
        self.behaviours = np.empty((0, 0))  # during `update`: one row a candidate
        self.parallel_map: ParallelMap | None = None  # runs large sums on other ranks
        self._best: Array | None = None
        self._candidates: Candidates | None = None
        self._batches = 0  # asked for and not yet told
        self._flat = self._failed = 0  # generations in a row

    def sample(self, rng: np.random.Generator) -> Array:
        """Draw `population` candidates, one a row, from `rng` alone and without changing the state."""
        raise NotImplementedError(f"{type(self).__name__} must define sample(self, rng)")

    @abstractmethod
    def update(self, candidates: Candidates, scores: Array) -> None:
        """Move towards the higher scores. They are finite, and higher is better in either direction."""

    @property
    def mean(self) -> Array:
        """A copy of the centre of the search, in the type of the candidates."""
        mean = self.centre.astype(self.dtype)
        if confine := self._confinement():
            confine(mean)
        return mean

    @property
    def best(self) -> Array | None:
        """A copy of the candidate with the best fitness so far, or None before there is one."""
        return None if self._best is None else self._best.copy()

    @property
    def options(self) -> dict[str, Any]:
        """The resolved keywords that, with `seed` and `direction`, make this optimizer again."""
        return {name: plain(value) for name, value in self._options.items() if value is not None}

    @property
    def tables(self) -> list[Recipe]:
        """The large arrays that the plans read, for a pool to share."""
        return []

    def ask(self) -> Candidates:
        """This generation's candidates: the same ones until `tell` is called."""
        if self._candidates is None:
            self._draw(self._batches or 1)
        assert self._candidates is not None
        return self._candidates

    def grow(self) -> Candidates:
        """Add `population` more candidates to the generation, and return them all."""
        if not self.can_grow:
            raise UsageError(f"{type(self).__name__} cannot grow its population within a generation")
        self._draw(len(self._pending("grow")) // self.population + 1)
        return self.ask()

    def tell(
        self, fitness: ArrayLike, indices: ArrayLike | None = None, *, behaviours: ArrayLike | None = None
    ) -> None:
        """Take a step from every candidate's fitness, NaN for a failure. `fitness[k]` is that of `indices[k]`."""
        candidates = self._pending("tell")
        if self.uses_behaviour and behaviours is None:
            raise UsageError(f"{type(self).__name__} needs tell(fitness, behaviours=...), with a row a candidate")
        values, rows = ordered_results(len(candidates), fitness, indices, behaviours if self.uses_behaviour else None)
        if math.isnan(values[0]) and np.isnan(values).all():
            warnings.warn("every fitness is NaN, so this generation takes no step", RuntimeWarning, stacklevel=2)
            self.skip()
            return
        scores = finite_scores(-values if self.direction == "min" else values)
        if rows is not None:
            self.behaviours = np.where(np.isnan(values)[:, None], np.nan, rows)
        leader = int(scores.argmax())
        flat = bool(scores[leader] == scores[scores.argmin()])
        with one_thread:
            self.update(candidates, scores)
        self._keep_centre_inside()
        value = float(values[leader])
        if self._best is None or (value < self.best_fitness if self.direction == "min" else value > self.best_fitness):
            self._best, self.best_fitness = candidates[leader], value
        self._flat, self._failed = self._flat + 1 if flat and not self.uses_behaviour else 0, 0
        self._end_generation()

    def skip(self) -> None:
        """End the generation without a step. The next one has new candidates."""
        self._pending("skip")
        self._failed += 1
        self._end_generation()

    def stop(self) -> list[str]:
        """The reasons to stop, each as "name: explanation". Empty while the search should go on."""
        return list(self._stop_reasons())

    def state(self) -> Tree:
        return {"algorithm": type(self).__name__, **super().state()}

    def load_state(self, tree: Tree) -> None:
        found = f"{tree.get('algorithm')} with {np.size(tree.get('centre', ())):,} parameters"
        if found != (expected := f"{type(self).__name__} with {self.dimension:,} parameters"):
            raise UsageError(f"the saved state is that of {found}; expected {expected}")
        super().load_state(tree)
        self._candidates = None  # drawn again when needed, from the same seed

    def description(self) -> Tree:
        """The class, its arguments and its state: all that `load_optimizer` needs."""
        cls = type(self)
        arguments = {"seed": self.seed, "direction": self.direction, **self.options}
        identity = {"module": cls.__module__, "class": cls.__qualname__, "dtype": self.dtype.name}
        return {**identity, "arguments": arguments, "state": self.state()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the optimizer to an HDF5 file, at any point, for `load_optimizer`."""
        save_tree(path, self.description(), kind="optimizer")

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} of {self.dimension:,} parameters: generation {self.generation}, "
            f"population {self.population}, sigma {self.sigma:.3g}, best fitness {self.best_fitness:.6g}>"
        )

    def _resolved(self, **options: Any) -> None:
        """Note the values that options took, so that a later change of a default cannot change a saved run."""
        self._options.update({name: value for name, value in options.items() if name in self._options})

    def _default_population(self) -> int:
        return 64

    def _plan(self, rngs: list[np.random.Generator]) -> Plan:
        """One batch of candidates for each generator."""
        matrix = np.concatenate([self.sample(rng) for rng in rngs], dtype=self.dtype)
        if matrix.shape != (shape := (len(rngs) * self.population, self.dimension)):
            raise UsageError(f"{type(self).__name__}.sample must give a matrix of shape {shape}, got {matrix.shape}")
        if confine := self._confinement():
            confine(matrix)
        return MatrixPlan(matrix, self.mirrored)

    def _confinement(self) -> Callable[[Array], None] | None:
        return None if self.bounds is None else self.bounds.clip

    def _keep_centre_inside(self) -> None:
        if self.bounds is not None:
            self.bounds.clip(self.centre)

    def _draw(self, batches: int) -> None:
        rngs = [generator(self.seed, self.generation, f"batch {batch}") for batch in range(batches)]
        with one_thread:
            self._candidates = Candidates(self._plan(rngs))
        self._batches = batches

    def _pending(self, call: str) -> Candidates:
        if not self._batches:
            raise UsageError(f"{call}() was called without an ask(); each generation is one ask(), then one tell()")
        return self.ask()

    def _end_generation(self) -> None:
        self.evaluations += len(self.ask())
        self.generation += 1
        self._candidates, self._batches = None, 0

    def _stop_reasons(self) -> Iterator[str]:
        if self._flat >= _PATIENCE:
            yield f"flat: all candidates had equal fitness for {self._flat} generations; if too early, raise sigma"
        if self._failed >= _PATIENCE:
            yield f"failed: every fitness was NaN for {self._failed} generations; check the objective and x0"


def _starting_point(x0: ArrayLike) -> Array:
    centre = validation.real_array("x0", x0)
    if centre.ndim != 1 or not len(centre):
        raise UsageError(f"x0 must be a vector of at least one number, got shape {centre.shape}; np.ravel makes one")
    if not (np.abs(centre) <= LARGEST).all():
        raise UsageError(f"x0 must be finite and within ±{LARGEST:g}, got {centre[~(np.abs(centre) <= LARGEST)][0]}")
    return centre
