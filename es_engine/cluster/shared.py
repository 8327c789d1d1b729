"""Large read-only arrays that are made from a recipe and held once."""

from __future__ import annotations

import threading
import weakref
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:  # A rank that is never given work need not load NumPy.
    from numpy.typing import DTypeLike, NDArray

_SWEEP_SECONDS = 60.0


class Recipe(Protocol):
    """How to make a one-dimensional array. It is hashable and picklable, and equal recipes give equal arrays."""

    @property
    def length(self) -> int: ...

    @property
    def dtype(self) -> DTypeLike: ...

    @property
    def blocks(self) -> int:
        """The number of parts that can be filled independently, in any order and more than once."""

    def fill(self, block: int, array: NDArray[Any], /) -> None:
        """Write one block into its place in the whole array: final values only, as others may be reading them."""


class _ArrayCache:
    """Keeps an array while anything refers to it, and for a minute or two after it was last asked for."""

    def __init__(self) -> None:
        self._alive: weakref.WeakValueDictionary[Recipe, NDArray[Any]] = weakref.WeakValueDictionary()
        self._recent: dict[Recipe, NDArray[Any]] = {}  # asked for since the last sweep
        self._older: dict[Recipe, NDArray[Any]] = {}  # asked for between the last two sweeps
        self._timer: threading.Timer | None = None

    def get(self, recipe: Recipe) -> NDArray[Any]:
        array = self._recent.get(recipe)
        if array is None:
            array = self._alive.get(recipe)
            if array is None:
                array = _make_array(recipe)
            self.keep(recipe, array)
        return array

    def keep(self, recipe: Recipe, array: NDArray[Any]) -> None:
        self._alive[recipe] = array
        self._recent[recipe] = array
        if self._timer is None or not self._timer.is_alive():
            self._schedule_sweep()

    def release(self, recipe: Recipe) -> None:
        self._recent.pop(recipe, None)
        self._older.pop(recipe, None)

    def sweep(self) -> None:
        self._older = self._recent
        self._recent = {}
        if self._older:
            self._schedule_sweep()

    def _schedule_sweep(self) -> None:
        self._timer = threading.Timer(_SWEEP_SECONDS, self.sweep)
        self._timer.daemon = True
        self._timer.start()


def _make_array(recipe: Recipe) -> NDArray[Any]:
    import numpy as np

    array = np.empty(recipe.length, recipe.dtype)
    for block in range(recipe.blocks):
        recipe.fill(block, array)
    array.flags.writeable = False
    return array


_cache = _ArrayCache()


def shared_array(recipe: Recipe) -> NDArray[Any]:
    """Return the recipe's read-only array: the node's copy after `pool.share(recipe)`, otherwise a private one."""
    return _cache.get(recipe)


def adopt(recipe: Recipe, array: NDArray[Any]) -> None:
    """Make `array` the one that `shared_array` returns for this recipe."""
    _cache.keep(recipe, array)


def release(recipe: Recipe) -> None:
    """Let the recipe's array go as soon as nothing else refers to it."""
    _cache.release(recipe)
