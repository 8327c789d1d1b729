"""Walking through a Gymnasium space of fixed size.

Dict and Tuple spaces nest. Their *leaves* are the Box, Discrete, MultiDiscrete and MultiBinary spaces inside them.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from es_engine.errors import UsageError

Space = spaces.Space[Any]
LeafPath = tuple[Any, ...]  # the keys and indices that lead to a leaf; empty if the space is not nested
Reader = Callable[[], Any]  # returns an element of a space

DEEPEST = 100
_LEAF_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Leaf(NamedTuple):
    """A space that holds one array or one number, and its place in the whole space."""

    path: LeafPath
    space: Any


def leaves(space: Space, role: str, path: LeafPath = ()) -> Iterator[Leaf]:
    """The leaves of `space`, in its own order. `role` is "observation" or "action", for error messages."""
    if len(path) > DEEPEST:
        raise UsageError(f"the {role} space is nested more than {DEEPEST} deep")
    if isinstance(space, _LEAF_SPACES):
        yield Leaf(path, space)
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from leaves(child, role, (*path, index))
    elif isinstance(space, spaces.Dict):
        for key, child in space.spaces.items():
            if not _is_storable(key):
                raise UsageError(f"{describe(role, path)} has the key {key!r}, which no file can hold; use text keys")
            yield from leaves(child, role, (*path, key))
    else:
        raise UsageError(
            f"{describe(role, path)} is a {type(space).__name__} space, which has no fixed size as numbers; wrap the "
            "environment so that it uses Box, Discrete, MultiDiscrete, MultiBinary, Tuple and Dict only"
        )


def value_at(element: Any, path: LeafPath) -> Any:
    """The value of one leaf in an observation or an action."""
    for key in path:
        element = element[key]
    return element


def describe(role: str, path: LeafPath) -> str:
    """A leaf's name in a message, such as `observation['goal'][0]` or `the action`."""
    if not path:
        return f"the {role}"
    return role + "".join(f"[{key!r}]" for key in path)


# The annotation is text, because Discrete is generic only from Gymnasium 1.2.2.
def categories(space: "spaces.Discrete[Any] | spaces.MultiDiscrete") -> tuple[list[int], list[int]]:
    """For each entry of the space: its first value, and its number of values. A Discrete space has one entry."""
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(space.start).tolist(), np.ravel(counts).tolist()


def assembler(space: Space, readers: Iterator[Reader]) -> Reader:
    """A function that builds an element of `space`. `readers` gives a function for each leaf, in their order."""
    if isinstance(space, spaces.Dict):
        by_key = {key: assembler(child, readers) for key, child in space.spaces.items()}
        return lambda: {key: read() for key, read in by_key.items()}
    if isinstance(space, spaces.Tuple):
        in_order = [assembler(child, readers) for child in space.spaces]
        return lambda: tuple(read() for read in in_order)
    return next(readers)


def _is_storable(key: object) -> bool:
    parts = key if isinstance(key, tuple) else (key,)
    return all(isinstance(part, str | int | np.integer) for part in parts)
