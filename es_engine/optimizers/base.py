"""The bookkeeping of ask and tell, which every optimizer shares."""

import math
import os
import secrets
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from es_engine import validation
from es_engine.arrays import Array
from es_engine.cluster import Recipe, one_thread
from es_engine.errors import UsageError
from es_engine.forms import TreeForm
from es_engine.forms.stored import form_tree
from es_engine.optimizers.abilities import checked_overlap, is_able
from es_engine.optimizers.bounds import Bounds
from es_engine.optimizers.bounds_forms import Box, read_bounds
from es_engine.optimizers.candidates import Candidates, MatrixPlan, Plan, Points
from es_engine.optimizers.categories import Categories
from es_engine.optimizers.constraints import ConstraintState, feasible_leader, shows_the_way
from es_engine.optimizers.noise import ParallelMap
from es_engine.optimizers.options import forwards_options, option_names, options_of_call, plain, unknown_option
from es_engine.optimizers.progress import Progress
from es_engine.optimizers.reasons import FailureReason, StallReason, came_to_rest
from es_engine.optimizers.results import whole_results, with_part
from es_engine.optimizers.shaping import finite_scores
from es_engine.optimizers.space import Space
from es_engine.optimizers.start import (
    DEFAULT_SIGMA,
    SIGMA_OF_SPACE,
    as_vectors,
    checked_stds,
    first_stds,
    is_float32,
    starting_point,
    vector_like,
)
from es_engine.optimizers.stateful import Stateful
from es_engine.optimizers.streams import generator
from es_engine.quantities import counted
from es_engine.storage import Tree, save_tree
from es_engine.storage.records import Stored

LARGEST_POPULATION = 10_000_000
_PATIENCE = 10  # flat or failed generations in a row before `stop` reports them
_NO_GAIN = "the fitness is much as it was at the start; try a larger sigma, another x0, or less offset in the fitness"
_INFEASIBLE = "infeasible: no candidate has met all constraints"
_LEAST_STD_PER_SPACING = 0.2  # About 1% of the candidates then leave the value at the centre.
_REVISION = 2  # of the updates' arithmetic. A search keeps the one that it began with, and release 0.1.0 has 1.

Start = Any  # x0: a vector, a space of named parameters, an array, a tree of arrays or a PyTorch module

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
    can_overlap: ClassVar[bool] = False  # `update` copes with candidates that were drawn before the last updates
    can_inject: ClassVar[bool] = False  # it has `_with_injected`
    uses_behaviour: ClassVar[bool] = False  # `update` reads `behaviours`
    mirrored: bool = False  # candidates 2k and 2k + 1 lie opposite each other
    _takes_each_std: ClassVar[bool] = False  # so `sigma` may have an entry for each parameter
    _folds_bounds: ClassVar[bool] = False  # the search runs in unbounded space, which `Bounds.fold` maps onto the box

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
    stored_if_set: ClassVar[Stored] = {
        "categories": "_choice_probabilities",
        "constraints": "_constraint_state",
        "injected": "_injected_rows",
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
        x0: Start,
        *,
        sigma: ArrayLike = DEFAULT_SIGMA,
        population: int | None = None,
        seed: int | None = 0,
        direction: str = "min",
        bounds: Any = None,
        overlap: int = 0,
        **others: Any,
    ) -> None:
        if others:
            known = [*option_names(type(self)), "seed", "direction", "overlap"]
            raise unknown_option(f"option of {type(self).__name__}", next(iter(others)), known)
        self._overlap_lag = checked_overlap(type(self), overlap)
        form, x0, sigma, bounds = as_vectors(x0, sigma, bounds)
        self._candidate_form = form  # None for a vector
        self._named_space = form if isinstance(form, Space) else None
        self.centre = starting_point(x0)  # float64, whatever the type of the candidates
        self.dimension = len(self.centre)
        self.dtype = np.dtype(np.float32 if is_float32(x0) else np.float64)
        self.bounds = None if bounds is None else Bounds(read_bounds(bounds, self.centre), self.dtype)
        if self.bounds is not None:
            self.bounds.clip(self.centre)
            if self._named_space is None:
                self._record_options(bounds=Box(self.bounds.lower, self.bounds.upper).as_option())
        widths = self._widths()
        self._is_fixed = not widths.any()  # every parameter is
        self._free = slice(None) if widths.all() or self._is_fixed else np.flatnonzero(widths)  # those to search
        self._free_dimension = len(widths[self._free])
        given_sigma = self._checked_sigma(sigma)
        self._first_stds = first_stds(given_sigma, self.centre, widths) if self._takes_each_std else given_sigma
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
        self._candidates: Candidates | None = None  # of the generation that `tell` awaits
        self._later_generations: list[Candidates] = []  # of the generations that overlap it
        self._pending_batches = 0  # of `population` candidates each, asked for and not yet told
        self._flat_generations = 0  # in a row, in which all candidates tied
        self._failed_generations = 0  # in a row, in which all candidates failed
        self._told: Tree = {}  # the parts of the pending generation's results
        self._progress = Progress(self.centre.astype(self.dtype), self._first_stds, is_free=widths > 0)
        self._choice_probabilities = (
            Categories(self._named_space) if self._named_space is not None and self._named_space.choices else None
        )
        self._constraint_state: ConstraintState | None = None
        self._injected_rows: list[Array] | None = None  # the rows that `inject` got, until they are drawn
        if self._named_space is not None and self._named_space.has_start and is_able(type(self), "can_inject"):
            self._injected_rows = [self._named_space.start_row()]
        if self.bounds is not None and self._folds_bounds:
            self.centre = self.bounds.unfold(self.centre)

    def sample(self, rng: np.random.Generator) -> Array:
        """Draw `population` candidates, one in each row, from `rng` alone and without changing the state."""
        raise NotImplementedError(f"{type(self).__name__} must define sample(self, rng)")

    @abstractmethod
    def update(self, candidates: Candidates, scores: Array) -> None:
        """Move towards the higher scores. They are finite, and higher is better in either direction."""

    @property
    def mean(self) -> Any:
        """A copy of the centre of the search, in the form of the candidates."""
        if self._named_space is None:
            return self._candidate_of_row(self._confined_centre())
        row = self._named_space.rows(self._confined_centre()[None])[0]
        if self._choice_probabilities is not None:
            self._choice_probabilities.fill_likeliest(row)
        return self._named_space.point(row)

    @property
    def best(self) -> Any:
        """A copy of the feasible candidate with the best fitness so far, or None before there is one."""
        return None if self._best is None else self._candidate_of_row(self._best)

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
        candidates = self._candidates
        if candidates is None:
            candidates = self._ask_for_batches(max(1, self._pending_batches))  # a loaded state may have several
        while len(self._later_generations) < self._overlap_lag:
            self._later_generations.append(
                self._draw_generation(self.generation + 1 + len(self._later_generations), batches=1)
            )
        return candidates.as_asked()

    def ask_ahead(self) -> list[Candidates]:
        """The candidates of this generation and of the next `overlap`. All may run at once; tell them in order."""
        first = self.ask()
        return [first, *(later.as_asked() for later in self._later_generations)]

    def grow(self) -> Candidates:
        """Add `population` more candidates to the generation, and return them all."""
        if not self.can_grow or self._overlap_lag:
            condition = " with overlap" if self.can_grow else ""
            raise UsageError(f"{type(self).__name__} cannot grow its population within a generation{condition}")
        batches = len(self._pending_candidates("grow")) // self.population
        self._ask_for_batches(batches + 1)
        return self.ask()

    def inject(self, points: Iterable[Any]) -> None:
        """Make known points the first candidates of the next generations that are drawn, up to half of each."""
        rows = self._rows_to_inject(points)
        self._injected_rows = [*(self._injected_rows or ()), *rows]

    def tell(
        self,
        fitness: ArrayLike,
        indices: ArrayLike | None = None,
        *,
        behaviours: ArrayLike | None = None,
        constraints: ArrayLike | None = None,
    ) -> None:
        """Take a step from every candidate's fitness, NaN for a failure.

        With `indices`, `fitness[k]` is that of `indices[k]`. They may come in parts, and the last one takes the step.
        `constraints` has a row for each candidate, which is feasible if no number in it is above 0.
        """
        candidates = self._pending_candidates("tell")
        count = len(candidates)
        matrices = {} if constraints is None else {"constraints": constraints}
        if self.uses_behaviour:
            if behaviours is None:
                raise UsageError(f"{type(self).__name__} needs tell(fitness, behaviours=...), with a row a candidate")
            matrices["behaviours"] = behaviours
        if indices is not None:
            told = with_part(self._told, count, fitness, indices, matrices)
            if len(told.get("indices", ())) < count:
                self._told = told
                return
        elif self._told:
            raise UsageError("a part of this generation has been told, so tell() needs the indices of the rest")
        else:
            told = whole_results(count, fitness, matrices)
        values = told["fitness"]
        rows = told.get("constraints")
        if rows is not None:
            values[np.isnan(rows).any(axis=1)] = np.nan
        # The first test is fast, and usually enough.
        if math.isnan(values[0]) and np.isnan(values).all() and not shows_the_way(rows):
            self.skip()
            warnings.warn("every fitness is NaN, so this generation takes no step", RuntimeWarning, stacklevel=2)
        else:
            self._take_step(candidates, values, told.get("behaviours"), rows)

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
        tree = {"algorithm": self._algorithm_in_state(), **super().state()}
        if self._candidates is not None and (
            self._overlap_lag or self._injected_rows is not None
        ):  # a new draw would differ
            tree["in_flight"] = [self._generation_tree(each) for each in (self._candidates, *self._later_generations)]
        return tree

    def load_state(self, tree: Tree) -> None:
        algorithm = tree.get("algorithm")
        dimension = np.size(tree.get("centre", ()))
        if algorithm != self._algorithm_in_state() or dimension != self.dimension:
            raise UsageError(
                f"the saved state is that of {algorithm} with {dimension:,} parameters; "
                f"expected {self._algorithm_in_state()} with {self.dimension:,} parameters"
            )
        progress = Progress.assumed_state(has_gained=tree.get("_flat", 0) < tree.get("generation", 0))
        self._injected_rows = [] if "injected" in tree else None
        self._constraint_state = None
        if "constraints" in tree:
            self._begin_constraints(tree["constraints"]["count"])
        super().load_state({"_told": {}, "_progress": progress, "_revision": 1} | tree)  # release 0.1.0 lacks these
        in_flight = [self._generation_from(each) for each in tree.get("in_flight", ())]
        self._candidates = in_flight[0] if in_flight else None  # else `ask` draws them again, from the same seed
        self._later_generations = in_flight[1:]

    def description(self) -> Tree:
        """The class, its arguments and its state: all that `load_optimizer` needs."""
        names = stored_class(type(self))
        arguments = {"seed": self.seed, "direction": self.direction, **self.options}
        if self._overlap_lag:
            arguments["overlap"] = self._overlap_lag
        tree = {
            "module": names.module,
            "class": names.name,
            "dtype": self.dtype.name,
            "arguments": arguments,
            "state": self.state(),
        }
        if self._named_space is not None:
            tree["space"] = self._named_space.tables()
        if isinstance(self._candidate_form, TreeForm):
            tree["form"] = form_tree(self._candidate_form)
        return tree

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the optimizer to an HDF5 file, at any point, for `load_optimizer`."""
        save_tree(path, self.description(), kind="optimizer")

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} of {self.dimension:,} parameters: generation {self.generation}, "
            f"population {self.population}, sigma {self.sigma:.3g}, best fitness {self.best_fitness:.6g}>"
        )

    def _candidate_of_row(self, row: Array) -> Any:
        """A new candidate from its numbers: a vector, or a result in the form of x0."""
        return row.copy() if self._candidate_form is None else self._candidate_form.result(row)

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
        if self._named_space is not None and not self._named_space.is_fixed:
            return np.ones(self.dimension)
        return np.broadcast_to(np.inf if self.bounds is None else self.bounds.width, self.dimension)

    @property
    def _has_discrete(self) -> bool:
        return self._named_space is not None and self._named_space.has_discrete

    def _least_stds(self) -> Array:
        """The margin of a space's discrete coordinates. With a smaller std, their value would never change again."""
        assert self._named_space is not None
        return _LEAST_STD_PER_SPACING * self._named_space.spacings(self.centre)

    @allows_underflow
    def _confined_centre(self) -> Array:
        centre = self.centre.astype(self.dtype)
        confine = self._confinement()
        if confine is not None:
            confine(centre)
        return centre

    def _checked_sigma(self, sigma: Any) -> float | Array:
        is_scaled = self._named_space is not None
        if sigma is DEFAULT_SIGMA and is_scaled and self._takes_each_std:
            return SIGMA_OF_SPACE
        if is_scaled:
            return validation.above("sigma, which for a space is a fraction of each range,", sigma, 0, 1)
        if not isinstance(sigma, Sized) or getattr(sigma, "ndim", 1) == 0 or isinstance(sigma, str):
            return validation.positive("sigma", sigma)
        if not self._takes_each_std:
            raise UsageError(
                f"sigma must be one number for {type(self).__name__}, got {validation.shown(sigma)}; rescale the "
                "parameters, or use cma, sep-cma, lm-ma-es or snes, which take one for each parameter"
            )
        return checked_stds(sigma, self.dimension, self._free)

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
        if self.bounds is None:
            return None
        return self.bounds.fold if self._folds_bounds else self.bounds.clip

    def _keep_centre_inside(self) -> None:
        if self.bounds is not None and not self._folds_bounds:
            self.bounds.clip(self.centre)

    def _ask_for_batches(self, batches: int) -> Candidates:
        self._candidates = self._draw_generation(self.generation, batches)
        self._pending_batches = batches
        return self._candidates

    @allows_underflow
    def _draw_generation(self, generation: int, batches: int) -> Candidates:
        rngs = [generator(self.seed, generation, f"batch {batch}") for batch in range(batches)]
        injected = self._take_injected() if self._injected_rows else []
        with one_thread:
            candidates = self._draw(rngs)
            if injected:
                vectors = (
                    injected if self._named_space is None else [self._named_space.coordinates(row) for row in injected]
                )
                candidates = self._with_injected(candidates, np.array(vectors))
        if self._named_space is None:
            return self._with_points(candidates, candidates.plan)
        rows = self._named_space.rows(np.asarray(candidates))
        if self._choice_probabilities is not None:
            self._choice_probabilities.draw(rows, generator(self.seed, generation, "choices"))
        if injected:
            rows[: len(injected)] = injected
        return self._with_points(candidates, MatrixPlan(rows))

    def _with_points(self, candidates: Candidates, rows: Plan) -> Candidates:
        if self._candidate_form is not None:
            candidates.points = Points(rows, self._candidate_form)
        return candidates

    def _rows_to_inject(self, points: Any) -> list[Array]:
        if not is_able(type(self), "can_inject"):
            name = type(self).__name__
            raise UsageError(
                f"{name} cannot inject known points; start at the best of them, or for few parameters use cma"
            )
        if isinstance(points, Mapping | str) or not isinstance(points, Iterable):
            raise UsageError(f"inject takes a list of points, got {validation.shown(points)}")
        rows = list(points if self._candidate_form is None else map(self._candidate_form.row, points))
        if self._named_space is None:
            return [vector_like(self.centre, row, self.bounds) for row in rows]
        return rows

    def _take_injected(self) -> list[Array]:
        assert self._injected_rows is not None
        taken = self._injected_rows[: self.population // 2]
        del self._injected_rows[: len(taken)]
        return taken

    def _with_injected(self, candidates: Candidates, vectors: Array) -> Candidates:
        """The candidates, with these vectors in the place of the first ones."""
        raise NotImplementedError

    def _generation_tree(self, candidates: Candidates) -> Tree:
        tree = self._candidates_tree(candidates)
        return tree if self._named_space is None else tree | {"rows": np.asarray(candidates.points)}

    def _generation_from(self, tree: Tree) -> Candidates:
        candidates = self._candidates_from(tree)
        return self._with_points(candidates, MatrixPlan(tree["rows"]) if "rows" in tree else candidates.plan)

    def _candidates_tree(self, candidates: Candidates) -> Tree:
        """All that `_draw` returned, for a checkpoint."""
        return {"matrix": np.asarray(candidates)}

    def _candidates_from(self, tree: Tree) -> Candidates:
        return Candidates(MatrixPlan(tree["matrix"], self.mirrored))

    def _pending_candidates(self, call: str) -> Candidates:
        if not self._pending_batches:
            raise UsageError(f"{call}() was called without an ask(); each generation is one ask(), then one tell()")
        asked = self.ask()  # A subclass may wrap `ask`. But `update` needs vectors, and not points.
        return asked if self._candidate_form is None or self._candidates is None else self._candidates

    def _with_plan(self, candidates: Candidates | ArrayLike) -> Candidates:
        """For a built-in `update`. A user's subclass may pass it a matrix, which stands for the pending candidates."""
        if isinstance(candidates, Candidates):
            return candidates
        if self._candidates is None:
            raise UsageError("update() needs the candidates that ask() returned")
        return self._candidates

    @allows_underflow
    def _take_step(
        self, candidates: Candidates, fitness: Array, behaviours: Array | None, constraints: Array | None
    ) -> None:
        signed = -fitness if self.direction == "min" else fitness
        is_constrained = constraints is not None or self._constraint_state is not None
        if is_constrained:
            signed = self._with_constraints(candidates, fitness, signed, constraints)
        scores = finite_scores(signed)
        leader = int(scores.argmax())
        if not self._is_from_earlier_search():
            if behaviours is not None:
                self.behaviours = np.where(np.isnan(fitness)[:, None], np.nan, behaviours)
            all_tied = scores[leader] == scores[scores.argmin()]  # argmin is faster than min on a short array
            with one_thread:
                self.update(candidates, scores)
            self._keep_centre_inside()
            if self._choice_probabilities is not None:
                self._choice_probabilities.update(np.asarray(candidates.points), scores)
            if is_constrained:  # The costs change with the multipliers, so those of two generations do not compare.
                self._progress.has_gained |= not all_tied
            else:
                self._progress.record(signed, float(signed[leader]))
            self._flat_generations = self._flat_generations + 1 if all_tied and not self.uses_behaviour else 0
        if not is_constrained:
            self._remember_if_best(candidates, leader, float(fitness[leader]))
        self._failed_generations = 0
        self._end_generation()

    def _is_from_earlier_search(self) -> bool:
        """Whether the generation was drawn before a restart. Its results then count, but do not move the search."""
        return False

    def _begin_constraints(self, count: int) -> None:
        self._constraint_state = ConstraintState(count, self._free_dimension, self._has_discrete)

    def _with_constraints(
        self, candidates: Candidates, fitness: Array, signed: Array, constraints: Array | None
    ) -> Array:
        """Remember the best feasible candidate, and return the fitness with its penalties. Higher is better."""
        count = 0 if constraints is None else constraints.shape[1]
        if self._constraint_state is None and self._best is None:
            self._begin_constraints(count)
        state = self._constraint_state
        if state is None or constraints is None or count != state.count:
            expected = counted(0 if state is None else state.count, "constraint")
            raise UsageError(f"each candidate must keep its {expected}, got {count}")
        leader = feasible_leader(signed, constraints)
        if leader is not None and self._remember_if_best(candidates, leader, float(fitness[leader])):
            state.at_result = constraints[leader].copy()
        elif self._best is None:
            state.record_miss(candidates, fitness, constraints)
        return signed if self._is_from_earlier_search() else -state.lagrangian.costs(-signed, constraints)

    def _remember_if_best(self, candidates: Candidates, index: int, fitness: float) -> bool:
        is_better = fitness < self.best_fitness if self.direction == "min" else fitness > self.best_fitness
        if is_better or self._best is None:
            self._best = candidates[index] if self._named_space is None else candidates.told_row(index)
            self.best_fitness = fitness
            return True
        return False

    def _end_generation(self) -> None:
        self.evaluations += len(self.ask())
        self.generation += 1
        self._candidates = self._later_generations.pop(0) if self._later_generations else None
        self._pending_batches = 0 if self._candidates is None else 1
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
        if self._constraint_state is not None and self._best is None:
            return [*reasons, StallReason(_INFEASIBLE)]
        if math.isinf(self.best_fitness):
            doubt = f"infinite: the best fitness is {self.best_fitness}; check the objective and x0"
            return [*reasons, StallReason(doubt)]
        if not self._progress.has_gained:
            reasons = [StallReason(f"{reason} ({_NO_GAIN})") for reason in reasons]
        return [*reasons, *self._progress.rounding_reasons(self._confined_centre())]


def stored_class(cls: type[Optimizer]) -> StoredClass:
    """The names that the class itself declares in `stored_as`, or else those that it has in Python."""
    if "stored_as" in vars(cls):
        return cls.stored_as
    return StoredClass(cls.__module__, cls.__qualname__)
