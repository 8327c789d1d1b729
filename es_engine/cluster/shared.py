"""Large read-only arrays that are made from a recipe and held once."""

from __future__ import annotations

import threading
import weakref
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:  # a rank that is never given work need not load NumPy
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


class _Cache:
    """Keeps an array while anything refers to it, and for a minute or two after it was last asked for."""

    def __init__(self) -> None:
        self.recent: dict[Recipe, NDArray[Any]] = {}
        self.alive: weakref.WeakValueDictionary[Recipe, NDArray[Any]] = weakref.WeakValueDictionary()
        self._older: dict[Recipe, NDArray[Any]] = {}
        self._timer: threading.Timer | None = None

    def keep(self, recipe: Recipe, array: NDArray[Any]) -> None:
        self.alive[recipe] = self.recent[recipe] = array
        if self._timer is None or not self._timer.is_alive():
            self._schedule()

    def release(self, recipe: Recipe) -> None:
        self.recent.pop(recipe, None)
        self._older.pop(recipe, None)

    def sweep(self) -> None:
        self._older, self.recent = self.recent, {}
        if self._older:
            self._schedule()

    def _schedule(self) -> None:
        self._timer = threading.Timer(_SWEEP_SECONDS, self.sweep)
        self._timer.daemon = True
        self._timer.start()


_cache = _Cache()


def shared_array(recipe: Recipe) -> NDArray[Any]:
    """Return the recipe's read-only array: the node's copy after `pool.share(recipe)`, otherwise a private one."""
    array = _cache.recent.get(recipe)
    if array is None:
        array = _cache.alive.get(recipe)
        if array is None:
            import numpy as np

            array = np.empty(recipe.length, recipe.dtype)
            for block in range(recipe.blocks):
                recipe.fill(block, array)
            array.flags.writeable = False
        _cache.keep(recipe, array)
    return array


def adopt(recipe: Recipe, array: NDArray[Any]) -> None:
    """Make `array` the one that `shared_array` returns for this recipe."""
    _cache.keep(recipe, array)


def release(recipe: Recipe) -> None:
    """Let the recipe's array go as soon as nothing else refers to it."""
    _cache.release(recipe)
