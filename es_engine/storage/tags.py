"""Tuples and arrays in TOML and JSON, which have neither. Each is stored as a table whose key `python` is its tag.

(84, 84)                    {python = "tuple", items = [84, 84]}
np.zeros(2, np.float32)     {python = "array", dtype = "float32", shape = [2], items = [0.0, 0.0]}
"""

from typing import Any

import numpy as np

from es_engine.errors import UsageError


def tagged(value: Any) -> Any:
    """A copy that holds only lists, tables and Python's own numbers and text."""
    if isinstance(value, tuple):
        return {"python": "tuple", "items": tagged(list(value))}
    if isinstance(value, np.ndarray):
        return {"python": "array", "dtype": value.dtype.name, "shape": list(value.shape), "items": value.tolist()}
    if isinstance(value, list):
        return [tagged(item) for item in value]
    if isinstance(value, dict):
        return {name: tagged(item) for name, item in value.items()}
    return _base_value(value)


def untagged(node: Any) -> Any:
    """A copy with the tuples and arrays that the tags stand for."""
    node = from_tag(node)
    if isinstance(node, list | tuple):
        return type(node)(untagged(item) for item in node)
    if isinstance(node, dict):
        return {name: untagged(item) for name, item in node.items()}
    return node


def as_lists(node: Any) -> Any:
    """A copy with a list for each tuple and array, tagged or not. Release 0.1.0 stored them so."""
    node = from_tag(node)
    if isinstance(node, np.ndarray):
        return node.tolist()
    if isinstance(node, list | tuple):
        return [as_lists(item) for item in node]
    if isinstance(node, dict):
        return {name: as_lists(item) for name, item in node.items()}
    return node


def from_tag(node: Any) -> Any:
    """The tuple or array that this one table stands for. Any other node is left as it is, and so are the items."""
    if not (isinstance(node, dict) and "items" in node and isinstance(node.get("python"), str)):
        return node
    if node["python"] == "tuple":
        return _tuple(node)
    if node["python"] == "array":
        return _array(node)
    return node


def _tuple(node: dict[str, Any]) -> tuple[Any, ...]:
    if len(node) != 2 or not isinstance(node["items"], list):
        raise UsageError(f'a tuple is written as {{python = "tuple", items = [1, 2]}}, got {node!r:.200}')
    return tuple(node["items"])


def _array(node: dict[str, Any]) -> np.ndarray:
    try:
        array = np.array(node["items"])
        dtype = np.dtype(node.get("dtype", array.dtype))
        if node.keys() <= {"python", "items", "dtype", "shape"} and dtype.kind in "biuf":
            return np.array(node["items"], dtype).reshape(node.get("shape", array.shape))
    except (TypeError, ValueError, OverflowError):
        pass
    raise UsageError(f'an array is written as {{python = "array", dtype = "float32", items = [1]}}, got {node!r:.200}')


def _base_value(value: Any) -> Any:
    """The number or text itself, for a member of an enum or another subclass."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    return int(value) if isinstance(value, int) else float(value)
