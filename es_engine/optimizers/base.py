"""The bookkeeping of ask and tell, which every optimizer shares."""

import math
import os
import secrets
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from es_engine import validation
from es_engine.arrays import Array
from es_engine.cluster import Recipe, one_thread
from es_engine.errors import UsageError
from es_engine.optimizers.bounds import Bounds
from es_engine.optimizers.candidates import Candidates, MatrixPlan
from es_engine.optimizers.convergence import FailureReason
from es_engine.optimizers.noise import ParallelMap
from es_engine.optimizers.options import forwards_options, option_names, options_of_call, plain, unknown_option
from es_engine.optimizers.results import ordered_results
from es_engine.optimizers.shaping import finite_scores
from es_engine.optimizers.stateful import Stateful
from es_engine.optimizers.streams import generator
from es_engine.storage import Tree, save_tree
from es_engine.storage.records import Stored
from es_engine.validation import LARGEST

LARGEST_POPULATION = 10_000_000
_PATIENCE = 10  # flat or failed generations in a row before `stop` reports them


class StoredClass(NamedTuple):
    """The names by which files know an optimizer's class."""

    module: str
    name: str


class Optimizer(Stateful, ABC):
    """Ask for candidates, evaluate them, and tell their fitness.

    An algorithm implements `sample` and `update`, moves `centre`, and lists its other changing attributes in `saved`.
    A built-in one declares `stored` instead, which also fixes each attribute's key in the file: see `Stateful`.
    """

    training_defaults: ClassVar[dict[str, Any]] = {}  # the options of es-train where no preset applies
    default_policy: ClassVar[str] = "linear"
    can_grow: ClassVar[bool] = False  # `update` copes with any number of batches of `population`
    uses_behaviour: ClassVar[bool] = False  # `update` reads `behaviours`
    mirrored: ClassVar[bool] = False  # candidates 2k and 2k + 1 lie opposite each other

    stored: ClassVar[Stored] = {
        "centre": "centre",
        "sigma": "sigma",
        "population": "population",
        "generation": "generation",
        "evaluations": "evaluations",
        "best_fitness": "best_fitness",
        "_best": "_best",
        "_batches": "_pending_batches",
        "_flat": "_flat_generations",
        "_failed": "_failed_generations",
    }
    stored_as: ClassVar[StoredClass]  # declared by each built-in algorithm, and not inherited: see `stored_class`
    _options: dict[str, Any]

    def __new__(cls, *positional: Any, **keywords: Any) -> Self:
        """Record the options of the call, so that a subclass does not have to."""
        optimizer = super().__new__(cls)
        optimizer._options = options_of_call(cls, positional, keywords)
        return optimizer

    @forwards_options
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
        if others:
            known = [*option_names(type(self)), "seed", "direction"]
            raise unknown_option(f"option of {type(self).__name__}", next(iter(others)), known)
        self.centre = _starting_point(x0)  # float64, whatever the type of the candidates
        self.dimension = len(self.centre)
        self.dtype = np.dtype(np.float32 if _is_float32(x0) else np.float64)
        self.sigma = validation.positive("sigma", sigma)
        self.population = self._checked_population(population)
        self.seed = secrets.randbits(63) if seed is None else validation.whole("seed", seed, 0, 2**64 - 1)
        self.direction = validation.choice("direction", direction, ("min", "max"))
        self.bounds = None if bounds is None else Bounds(bounds, self.dimension, self.dtype)
        self._record_options(sigma=self.sigma, population=self.population)
        if self.bounds is not None:
            self.bounds.clip(self.centre)
            self._record_options(bounds=[self.bounds.lower, self.bounds.upper])

        self.generation = 0
        self.evaluations = 0
        self.best_fitness = math.inf if self.direction == "min" else -math.inf
        self.behaviours = np.empty((0, 0))  # during `update`: one row for each candidate
        self.parallel_map: ParallelMap | None = None  # the search loop sets it, to run large sums on its workers
        self._best: Array | None = None
        self._candidates: Candidates | None = None
        self._pending_batches = 0  # of `population` candidates each, asked for and not yet told
        self._flat_generations = 0  # in a row, in which all candidates tied
        self._failed_generations = 0  # in a row, in which all candidates failed

    def sample(self, rng: np.random.Generator) -> Array:
        """Draw `population` candidates, one in each row, from `rng` alone and without changing the state."""
        raise NotImplementedError(f"{type(self).__name__} must define sample(self, rng)")

    @abstractmethod
    def update(self, candidates: Candidates, scores: Array) -> None:
        """Move towards the higher scores. They are finite, and higher is better in either direction."""

    @property
    def mean(self) -> Array:
        """A copy of the centre of the search, in the type of the candidates."""
        mean = self.centre.astype(self.dtype)
        confine = self._confinement()
        if confine is not None:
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
            return self._ask_for_batches(max(1, self._pending_batches))  # a loaded state may have several pending
        return self._candidates

    def grow(self) -> Candidates:
        """Add `population` more candidates to the generation, and return them all."""
        if not self.can_grow:
            raise UsageError(f"{type(self).__name__} cannot grow its population within a generation")
        batches = len(self._pending_candidates("grow")) // self.population
        self._ask_for_batches(batches + 1)
        return self.ask()

    def tell(
        self, fitness: ArrayLike, indices: ArrayLike | None = None, *, behaviours: ArrayLike | None = None
    ) -> None:
        """Take a step from every candidate's fitness, NaN for a failure. `fitness[k]` is that of `indices[k]`."""
        candidates = self._pending_candidates("tell")
        if self.uses_behaviour and behaviours is None:
            raise UsageError(f"{type(self).__name__} needs tell(fitness, behaviours=...), with a row a candidate")
        values, rows = ordered_results(len(candidates), fitness, indices, behaviours if self.uses_behaviour else None)
        if math.isnan(values[0]) and np.isnan(values).all():  # the first test is fast, and usually enough
            warnings.warn("every fitness is NaN, so this generation takes no step", RuntimeWarning, stacklevel=2)
            self.skip()
            return
        scores = finite_scores(-values if self.direction == "min" else values)
        if rows is not None:
            self.behaviours = np.where(np.isnan(values)[:, None], np.nan, rows)
        leader = int(scores.argmax())
        all_tied = scores[leader] == scores[scores.argmin()]  # argmin is faster than min on a short array
        with one_thread:
            self.update(candidates, scores)
        self._keep_centre_inside()
        self._remember_if_best(candidates, leader, float(values[leader]))
        self._failed_generations = 0
        if all_tied and not self.uses_behaviour:
            self._flat_generations += 1
        else:
            self._flat_generations = 0
        self._end_generation()

    def skip(self) -> None:
        """End the generation without a step. The next one has new candidates."""
        self._pending_candidates("skip")
        self._failed_generations += 1
        self._end_generation()

    def stop(self) -> list[str]:
        """The reasons to stop, each as "name: explanation". Empty while the search should go on."""
        return list(self._stop_reasons())

    def state(self) -> Tree:
        return {"algorithm": self._algorithm_in_state(), **super().state()}

    def load_state(self, tree: Tree) -> None:
        algorithm = tree.get("algorithm")
        dimension = np.size(tree.get("centre", ()))
        if algorithm != self._algorithm_in_state() or dimension != self.dimension:
            raise UsageError(
                f"the saved state is that of {algorithm} with {dimension:,} parameters; "
                f"expected {self._algorithm_in_state()} with {self.dimension:,} parameters"
            )
        super().load_state(tree)
        self._candidates = None  # `ask` draws them again, from the same seed

    def description(self) -> Tree:
        """The class, its arguments and its state: all that `load_optimizer` needs."""
        names = stored_class(type(self))
        return {
            "module": names.module,
            "class": names.name,
            "dtype": self.dtype.name,
            "arguments": {"seed": self.seed, "direction": self.direction, **self.options},
            "state": self.state(),
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the optimizer to an HDF5 file, at any point, for `load_optimizer`."""
        save_tree(path, self.description(), kind="optimizer")

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} of {self.dimension:,} parameters: generation {self.generation}, "
            f"population {self.population}, sigma {self.sigma:.3g}, best fitness {self.best_fitness:.6g}>"
        )

    def _algorithm_in_state(self) -> str:
        """The stored name of the class, without the function or class that it was defined in."""
        return stored_class(type(self)).name.rpartition(".")[-1]

    def _record_options(self, **options: Any) -> None:
        """Record the values that options took, so that a later change of a default cannot change a saved run."""
        self._options.update({name: value for name, value in options.items() if name in self._options})

    def _default_population(self) -> int:
        return 64

    def _checked_population(self, population: int | None) -> int:
        if population is None:
            population = self._default_population()
        size = validation.whole("population", population, 2, LARGEST_POPULATION)
        if self.mirrored and size % 2:
            raise UsageError(f"population must be even for mirrored sampling, got {size}; use {size - 1} or {size + 1}")
        return size

    def _draw(self, rngs: list[np.random.Generator]) -> Candidates:
        """One batch of candidates for each generator. They carry all that `update` must know of the draw."""
        matrix = np.concatenate([self.sample(rng) for rng in rngs], dtype=self.dtype)
        shape = (len(rngs) * self.population, self.dimension)
        if matrix.shape != shape:
            raise UsageError(f"{type(self).__name__}.sample must give a matrix of shape {shape}, got {matrix.shape}")
        confine = self._confinement()
        if confine is not None:
            confine(matrix)
        return Candidates(MatrixPlan(matrix, self.mirrored))

    def _confinement(self) -> Callable[[Array], None] | None:
        """The function that moves points into the bounds, in place. None without bounds."""
        return None if self.bounds is None else self.bounds.clip

    def _keep_centre_inside(self) -> None:
        if self.bounds is not None:
            self.bounds.clip(self.centre)

    def _ask_for_batches(self, batches: int) -> Candidates:
        rngs = [generator(self.seed, self.generation, f"batch {batch}") for batch in range(batches)]
        with one_thread:
            self._candidates = self._draw(rngs)
        self._pending_batches = batches
        return self._candidates

    def _pending_candidates(self, call: str) -> Candidates:
        if not self._pending_batches:
            raise UsageError(f"{call}() was called without an ask(); each generation is one ask(), then one tell()")
        return self.ask()

    def _with_plan(self, candidates: Candidates | ArrayLike) -> Candidates:
        """For a built-in `update`. A user's subclass may pass it a matrix, which stands for the pending candidates."""
        if isinstance(candidates, Candidates):
            return candidates
        if self._candidates is None:
            raise UsageError("update() needs the candidates that ask() returned")
        return self._candidates

    def _remember_if_best(self, candidates: Candidates, index: int, fitness: float) -> None:
        is_better = fitness < self.best_fitness if self.direction == "min" else fitness > self.best_fitness
        if is_better or self._best is None:
            self._best = candidates[index]
            self.best_fitness = fitness

    def _end_generation(self) -> None:
        self.evaluations += len(self.ask())
        self.generation += 1
        self._candidates = None
        self._pending_batches = 0

    def _stop_reasons(self) -> Iterator[str]:
        flat = self._flat_generations
        if flat >= _PATIENCE:
            yield f"flat: all candidates had equal fitness for {flat} generations; if too early, raise sigma"
        failed = self._failed_generations
        if failed >= _PATIENCE:
            yield FailureReason(f"failed: every fitness was NaN for {failed} generations; check the objective and x0")


def stored_class(cls: type[Optimizer]) -> StoredClass:
    """The names that the class itself declares in `stored_as`, or else those that it has in Python."""
    if "stored_as" in vars(cls):
        return cls.stored_as
    return StoredClass(cls.__module__, cls.__qualname__)


def _starting_point(x0: ArrayLike) -> Array:
    centre = validation.real_array("x0", x0)
    if centre.ndim != 1 or not len(centre):
        raise UsageError(f"x0 must be a vector of at least one number, got shape {centre.shape}; np.ravel makes one")
    in_range = np.abs(centre) <= LARGEST  # false for NaN
    if not in_range.all():
        raise UsageError(f"x0 must be finite and within ±{LARGEST:g}, got {centre[~in_range][0]}")
    return centre


def _is_float32(x0: ArrayLike) -> bool:
    try:
        return bool(np.asarray(x0).dtype == np.float32)
    except (TypeError, RuntimeError):  # from a tensor that only `real_array` can read
        return False
