"""A generation's candidates: the plan from which any worker can build them, and the lazy sequence that users see."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from es_engine.arrays import Array
from es_engine.cluster import shared_array
from es_engine.forms import Form, TreeForm
from es_engine.optimizers.noise import NoiseTable
from es_native.perturbation import perturb

_NUMBERS_PER_BLOCK = 1 << 15  # built at once while iterating


class Plan(ABC):
    """A picklable description of the candidates. It never changes."""

    mirrored: bool  # candidates 2k and 2k + 1 lie opposite each other

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def example(self) -> Array:
        """A vector with the length and type of a candidate."""

    def fill(self, start: int, stop: int, out: Array) -> None:
        """Write candidates `start` to `stop` - 1 into the first rows of a C-contiguous float matrix."""
        if not 0 <= start <= stop <= len(self):
            raise IndexError(f"candidates {start} to {stop} are not among the {len(self)} of this generation")
        if out.shape[1:] != self.example.shape or len(out) < stop - start:
            raise ValueError(f"{stop - start} candidates of length {len(self.example)} do not fit shape {out.shape}")
        self._fill(start, out[: stop - start])

    def rows(self, start: int, stop: int) -> Array:
        """Candidates `start` to `stop` - 1 as a new matrix."""
        example = self.example
        out = np.empty((stop - start, len(example)), example.dtype)
        self.fill(start, stop, out)
        return out

    def each(self, start: int, stop: int) -> Iterator[Array]:
        """Candidates `start` to `stop` - 1 one at a time, in little memory."""
        step = max(1, _NUMBERS_PER_BLOCK // len(self.example))
        blocks = (self.rows(first, min(first + step, stop)) for first in range(start, stop, step))
        return chain.from_iterable(blocks)

    @abstractmethod
    def _fill(self, start: int, out: Array) -> None:
        """Fill all rows of `out`, beginning with candidate `start`."""


@dataclass(frozen=True, eq=False)
class MatrixPlan(Plan):
    """The candidates themselves, one in each row."""

    matrix: Array
    mirrored: bool = False

    def __len__(self) -> int:
        return len(self.matrix)

    @property
    def example(self) -> Array:
        row: Array = self.matrix[0]
        return row

    def rows(self, start: int, stop: int) -> Array:
        return self.matrix[start:stop].copy()  # in a fraction of the time of `fill`

    def _fill(self, start: int, out: Array) -> None:
        out[...] = self.matrix[start : start + len(out)]


@dataclass(frozen=True, eq=False)
class TablePlan(Plan):
    """Candidates centre ± scale * table[offset:], which `confine` then moves into the bounds."""

    centre: Array
    scale: Array  # of the centre's type; one entry, or one for each parameter
    table: NoiseTable
    offsets: Array  # one for each direction, which makes two candidates if `mirrored`
    mirrored: bool
    confine: Callable[[Array], None] | None

    def __len__(self) -> int:
        return 2 * len(self.offsets) if self.mirrored else len(self.offsets)

    @property
    def example(self) -> Array:
        return self.centre

    def _fill(self, start: int, out: Array) -> None:
        # Built in the centre's type, so that the values do not depend on the type of `out`.
        rows = out if out.dtype == self.centre.dtype else np.empty(out.shape, self.centre.dtype)
        self._build(start, rows)
        if self.confine is not None:
            self.confine(rows)
        if rows is not out:
            out[...] = rows

    def _build(self, start: int, rows: Array) -> None:
        """Fill all rows with candidates that are not yet confined. An algorithm may have a rule of its own."""
        perturb(self.centre, self.scale, shared_array(self.table), self.offsets, self.mirrored, start, rows)


class Candidates(Sequence[Array]):
    """A lazy sequence of vectors. Each is built when asked for, and is the caller's own to change."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.points: Candidates | None = None  # the same ones in the form of x0, unless that is a vector

    @property
    def shape(self) -> tuple[int, int]:
        """The number of candidates, and of parameters."""
        return len(self.plan), len(self.plan.example)

    def __len__(self) -> int:
        return len(self.plan)

    def __getitem__(self, index: Any) -> Any:
        """A vector for an integer; a matrix for a slice, a list of indices or a mask."""
        if isinstance(index, tuple):
            return np.asarray(self)[index]
        if isinstance(index, slice) or (not isinstance(index, int) and np.ndim(index) == 1):  # np.ndim is slow
            return self._matrix_of(np.arange(len(self))[index].tolist())
        count = len(self.plan)
        if not -count <= operator.index(index) < count:
            raise IndexError(f"there is no candidate {index} in a generation of {count}")
        start = int(index) % count
        return self.plan.rows(start, start + 1)[0]

    def __iter__(self) -> Iterator[Array]:
        return self.plan.each(0, len(self))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        matrix = self.plan.rows(0, len(self.plan))
        return matrix if dtype is None else matrix.astype(dtype, copy=False)

    def __repr__(self) -> str:
        return f"<{len(self)} candidates of {self.shape[1]} {self.plan.example.dtype} parameters>"

    def batch(self, start: int = 0, stop: int | None = None) -> Any:
        """The candidates `start` to `stop` - 1 as a batched objective gets them. The ends are as in a slice."""
        chosen = range(len(self))[start:stop]
        return self.plan.rows(chosen.start, chosen.start + len(chosen))

    def as_asked(self) -> "Candidates":
        """What `ask` returns for these vectors: themselves, or points in the form of x0."""
        return self if self.points is None else self.points

    def told_row(self, index: int) -> Array:
        """The numbers of a candidate as the objective got it: its vector, or its row in a space."""
        row: Array = self.as_asked().plan.rows(index, index + 1)[0]
        return row

    def _matrix_of(self, indices: list[int]) -> Array:
        example = self.plan.example
        matrix = np.empty((len(indices), len(example)), example.dtype)
        for row, index in enumerate(indices):
            self.plan.fill(index, index + 1, matrix[row:])
        return matrix


class Points(Candidates):
    """Candidates in the form of x0: dicts of a space, arrays, trees or modules. Their plan gives the rows."""

    def __init__(self, plan: Plan, form: Form) -> None:
        super().__init__(plan)
        self._form = form
        self._is_one_array = isinstance(form, TreeForm) and not form.slots[0].path

    def __getitem__(self, index: Any) -> Any:
        """A point for an integer. For a slice, a list of indices or a mask: a list, or a batch of single arrays."""
        if isinstance(index, tuple):
            return np.asarray(self)[index]
        rows = super().__getitem__(index)
        if rows.ndim == 1:
            return self._form.point(rows)
        return self._form.batch(rows) if self._is_one_array else list(map(self._form.point, rows))

    def __iter__(self) -> Iterator[Any]:
        return map(self._form.point, super().__iter__())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        rows = super().__array__(dtype)
        if isinstance(self._form, TreeForm) and self._is_one_array:
            return rows.reshape(len(rows), *self._form.slots[0].shape)
        return rows

    def __repr__(self) -> str:
        return f"<{len(self)} candidates of {self.shape[1]} parameters, in the form of x0>"

    def batch(self, start: int = 0, stop: int | None = None) -> Any:
        return self._form.batch(super().batch(start, stop))
