"""The bookkeeping of ask and tell, which every optimizer shares."""

import math
import os
import secrets
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sized
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from es_engine import validation
from es_engine.arrays import Array
from es_engine.cluster import Recipe, one_thread
from es_engine.errors import UsageError
from es_engine.optimizers.bounds import Bounds
from es_engine.optimizers.bounds_forms import Box, read_bounds
from es_engine.optimizers.candidates import Candidates, MatrixPlan
from es_engine.optimizers.noise import ParallelMap
from es_engine.optimizers.options import forwards_options, option_names, options_of_call, plain, unknown_option
from es_engine.optimizers.progress import Progress
from es_engine.optimizers.reasons import FailureReason, StallReason, came_to_rest
from es_engine.optimizers.results import whole_results, with_part
from es_engine.optimizers.shaping import finite_scores
from es_engine.optimizers.start import first_stds, is_float32, starting_point
from es_engine.optimizers.stateful import Stateful
from es_engine.optimizers.streams import generator
from es_engine.storage import Tree, save_tree
from es_engine.storage.records import Stored

LARGEST_POPULATION = 10_000_000
_PATIENCE = 10  # flat or failed generations in a row before `stop` reports them
_NO_GAIN = "the fitness is much as it was at the start; try a larger sigma, another x0, or less offset in the fitness"
_REVISION = 2  # of the updates' arithmetic. A search keeps the one that it began with, and release 0.1.0 has 1.

# Tiny numbers may round to zero anywhere, whatever the caller has told NumPy.
allows_underflow = np.errstate(under="ignore")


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
    mirrored: bool = False  # candidates 2k and 2k + 1 lie opposite each other
    _adapts_each_std: ClassVar[bool] = False  # so `sigma` may have an entry for each parameter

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
        "_told": "_told",
        "_progress": "_progress",
        "_revision": "_revision",
    }
    stored_as: ClassVar[StoredClass]  # declared by each built-in algorithm, and not inherited: see `stored_class`
    _options: dict[str, Any]

    def __new__(cls, *positional: Any, **keywords: Any) -> Self:
        """Record the options of the call, so that a subclass does not have to."""
        optimizer = super().__new__(cls)
        optimizer._options = options_of_call(cls, positional, keywords)
        return optimizer

    @forwards_options
    @allows_underflow
    def __init__(
        self,
        x0: ArrayLike,
        *,
        sigma: ArrayLike = 0.1,
        population: int | None = None,
        seed: int | None = 0,
        direction: str = "min",
        bounds: Any = None,
        **others: Any,
    ) -> None:
        if others:
            known = [*option_names(type(self)), "seed", "direction"]
            raise unknown_option(f"option of {type(self).__name__}", next(iter(others)), known)
        self.centre = starting_point(x0)  # float64, whatever the type of the candidates
        self.dimension = len(self.centre)
        self.dtype = np.dtype(np.float32 if is_float32(x0) else np.float64)
        self.bounds = None if bounds is None else Bounds(read_bounds(bounds, self.centre), self.dtype)
        if self.bounds is not None:
            self.bounds.clip(self.centre)
            self._record_options(bounds=Box(self.bounds.lower, self.bounds.upper).as_option())
        widths = self._widths()
        self._is_fixed = not widths.any()  # every parameter is
        self._free = slice(None) if widths.all() or self._is_fixed else np.flatnonzero(widths)  # those to search
        self._free_dimension = len(widths[self._free])
        given_sigma = self._checked_sigma(sigma)
        self._first_stds = first_stds(given_sigma, self.centre, widths) if self._adapts_each_std else given_sigma
        self.sigma = float(np.max(self._first_stds))
        self.population = self._checked_population(population)
        self.seed = secrets.randbits(63) if seed is None else validation.whole("seed", seed, 0, 2**64 - 1)
        self.direction = validation.choice("direction", direction, ("min", "max"))
        self._record_options(sigma=given_sigma, population=self.population)

        self._revision = _REVISION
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
        self._told: Tree = {}  # the parts of the pending generation's results
        self._progress = Progress(self.centre.astype(self.dtype), self._first_stds, is_free=widths > 0)

    def sample(self, rng: np.random.Generator) -> Array:
        """Draw `population` candidates, one in each row, from `rng` alone and without changing the state."""
        raise NotImplementedError(f"{type(self).__name__} must define sample(self, rng)")

    @abstractmethod
    def update(self, candidates: Candidates, scores: Array) -> None:
        """Move towards the higher scores. They are finite, and higher is better in either direction."""

    @property
    @allows_underflow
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
        """This generation's candidates: the same ones until `tell` has all their results."""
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
        """Take a step from every candidate's fitness, NaN for a failure.

        With `indices`, `fitness[k]` is that of `indices[k]`. They may come in parts, and the last one takes the step.
        """
        candidates = self._pending_candidates("tell")
        count = len(candidates)
        if not self.uses_behaviour:
            behaviours = None
        elif behaviours is None:
            raise UsageError(f"{type(self).__name__} needs tell(fitness, behaviours=...), with a row a candidate")
        if indices is not None:
            told = with_part(self._told, count, fitness, indices, behaviours)
            if len(told.get("indices", ())) < count:
                self._told = told
                return
            values, rows = told["fitness"], told.get("behaviours")
        elif self._told:
            raise UsageError("a part of this generation has been told, so tell() needs the indices of the rest")
        else:
            values, rows = whole_results(count, fitness, behaviours)
        if math.isnan(values[0]) and np.isnan(values).all():  # the first test is fast, and usually enough
            self.skip()
            warnings.warn("every fitness is NaN, so this generation takes no step", RuntimeWarning, stacklevel=2)
        else:
            self._take_step(candidates, values, rows)

    @allows_underflow
    def skip(self) -> None:
        """End the generation without a step. The next one has new candidates."""
        self._pending_candidates("skip")
        self._failed_generations += 1
        self._end_generation()

    def stop(self) -> list[str]:
        """The reasons to stop, each as "name: explanation". Empty while the search should go on."""
        if self._is_fixed and math.isfinite(self.best_fitness):
            return ["fixed: the bounds leave no parameter free"]
        reasons = list(self._stop_reasons())
        if not came_to_rest(reasons):
            return reasons
        with np.errstate(under="ignore"):
            return self._qualified(reasons)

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
        progress = Progress.assumed_state(has_gained=tree.get("_flat", 0) < tree.get("generation", 0))
        super().load_state({"_told": {}, "_progress": progress, "_revision": 1} | tree)  # release 0.1.0 lacks these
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

    def _widths(self) -> Array:
        """Of the bounds, for each parameter."""
        return np.broadcast_to(np.inf if self.bounds is None else self.bounds.width, self.dimension)

    def _checked_sigma(self, sigma: Any) -> float | Array:
        if not isinstance(sigma, Sized) or getattr(sigma, "ndim", 1) == 0 or isinstance(sigma, str):
            return validation.positive("sigma", sigma)
        if not self._adapts_each_std:
            raise UsageError(
                f"sigma must be one number for {type(self).__name__}, got {validation.shown(sigma)}; rescale the "
                "parameters, or use cma, sep-cma or snes, which take one for each parameter"
            )
        stds = validation.real_array("sigma", sigma)
        if stds.shape != (self.dimension,):
            raise UsageError(f"sigma must be one number or {self.dimension}, got shape {stds.shape}")
        searched = stds[self._free]  # the entry of a fixed parameter may well be zero
        validation.positive("each entry of sigma", searched.max())
        validation.positive("each entry of sigma", searched.min())
        return stds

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

    @allows_underflow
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

    @allows_underflow
    def _take_step(self, candidates: Candidates, fitness: Array, behaviours: Array | None) -> None:
        signed = -fitness if self.direction == "min" else fitness
        scores = finite_scores(signed)
        if behaviours is not None:
            self.behaviours = np.where(np.isnan(fitness)[:, None], np.nan, behaviours)
        leader = int(scores.argmax())
        all_tied = scores[leader] == scores[scores.argmin()]  # argmin is faster than min on a short array
        with one_thread:
            self.update(candidates, scores)
        self._keep_centre_inside()
        self._remember_if_best(candidates, leader, float(fitness[leader]))
        self._progress.record(signed, float(signed[leader]))
        self._failed_generations = 0
        if all_tied and not self.uses_behaviour:
            self._flat_generations += 1
        else:
            self._flat_generations = 0
        self._end_generation()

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
        self._told = {}

    def _stop_reasons(self) -> Iterator[str]:
        flat = self._flat_generations
        if flat >= _PATIENCE:
            yield f"flat: all candidates had equal fitness for {flat} generations; if too early, raise sigma"
        failed = self._failed_generations
        if failed >= _PATIENCE:
            yield FailureReason(f"failed: every fitness was NaN for {failed} generations; check the objective and x0")

    def _qualified(self, reasons: list[str]) -> list[str]:
        """The reasons of a search that came to rest, with any sign that it is not at an optimum."""
        if math.isinf(self.best_fitness):
            doubt = f"infinite: the best fitness is {self.best_fitness}; check the objective and x0"
            return [*reasons, StallReason(doubt)]
        if not self._progress.has_gained:
            reasons = [StallReason(f"{reason} ({_NO_GAIN})") for reason in reasons]
        return [*reasons, *self._progress.rounding_reasons(self.mean)]


def has_gained(optimizer: Optimizer) -> bool:
    """Whether the latest generation did better than the first one."""
    return optimizer._progress.has_gained


def stored_class(cls: type[Optimizer]) -> StoredClass:
    """The names that the class itself declares in `stored_as`, or else those that it has in Python."""
    if "stored_as" in vars(cls):
        return cls.stored_as
    return StoredClass(cls.__module__, cls.__qualname__)
