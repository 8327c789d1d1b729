"""Gymnasium spaces of fixed size: their leaves, and a plain tree for files."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from es_engine.errors import UsageError
from es_engine.storage import Tree

Space = spaces.Space[Any]
Path = tuple[Any, ...]  # the keys and indices that lead to a leaf

DEEPEST = 100
_LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def leaves(space: Space, role: str, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The Box, Discrete, MultiDiscrete and MultiBinary spaces within `space`, in its own order."""
    if len(path) > DEEPEST:
        raise UsageError(f"the {role} space is nested more than {DEEPEST} deep")
    if isinstance(space, _LEAVES):
        yield path, space
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            if not _is_storable(key):
                raise UsageError(f"{describe(role, path)} has the key {key!r}, which no file can hold; use text keys")
            yield from leaves(child, role, (*path, key))
    else:
        raise UsageError(
            f"{describe(role, path)} is a {type(space).__name__} space, which has no fixed size as numbers; wrap the "
            "environment so that it uses Box, Discrete, MultiDiscrete, MultiBinary, Tuple and Dict only"
        )


def _is_storable(key: object) -> bool:
    return all(isinstance(part, str | int | np.integer) for part in (key if isinstance(key, tuple) else [key]))


def describe(role: str, path: Path) -> str:
    """Such as observation['goal'][0]."""
    return role + "".join(f"[{key!r}]" for key in path) if path else f"the {role}"


def categories(leaf: spaces.Discrete[Any] | spaces.MultiDiscrete) -> tuple[list[int], list[int]]:
    """The first value, and the number of values, of each entry."""
    counts = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
    return np.ravel(leaf.start).tolist(), np.ravel(counts).tolist()


def assembler(space: Space, readers: Iterator[Callable[[], Any]]) -> Callable[[], Any]:
    """A function that builds an element of `space`, from one reader for each leaf."""
    if isinstance(space, spaces.Dict):
        named = {key: assembler(child, readers) for key, child in space.spaces.items()}
        return lambda: {key: read() for key, read in named.items()}
    if isinstance(space, spaces.Tuple):
        ordered = [assembler(child, readers) for child in space.spaces]
        return lambda: tuple(read() for read in ordered)
    return next(readers)


def space_tree(space: Any) -> Tree:
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "keys": list(space.spaces), "spaces": [space_tree(s) for s in space.spaces.values()]}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "spaces": [space_tree(child) for child in space.spaces]}
    dtype = np.dtype(space.dtype).name
    if isinstance(space, spaces.Box):
        return {"kind": "Box", "low": np.asarray(space.low), "high": np.asarray(space.high), "dtype": dtype}
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": dtype}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "MultiDiscrete", "nvec": space.nvec, "start": space.start, "dtype": dtype}
    return {"kind": "MultiBinary", "n": space.n}


def space_from_tree(tree: Tree) -> Space:
    match tree["kind"]:
        case "Dict":
            keys: list[Any] = [tuple(key) if isinstance(key, list) else key for key in tree["keys"]]
            return spaces.Dict(list(zip(keys, map(space_from_tree, tree["spaces"]), strict=True)))
        case "Tuple":
            return spaces.Tuple(map(space_from_tree, tree["spaces"]))
        case "Box":
            return spaces.Box(tree["low"], tree["high"], dtype=np.dtype(tree["dtype"]).type)
        case "Discrete":
            typed = {} if tree["dtype"] == "int64" else {"dtype": tree["dtype"]}  # not in every Gymnasium
            return spaces.Discrete(tree["n"], start=tree["start"], **typed)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(tree["nvec"], start=tree["start"], dtype=tree["dtype"])
        case _:
            return spaces.MultiBinary(tree["n"])
