"""Going through a tree: dicts, lists, tuples, dataclasses, and the classes that are registered with JAX."""

import copy
import dataclasses
import sys
from collections.abc import Callable, Mapping
from typing import Any

from es_engine.errors import UsageError
from es_engine.forms.arrays import is_array

DEEPEST_TREE = 50

TreePath = tuple[Any, ...]  # the keys that lead from the root to a node


def map_leaves(change: Callable[[TreePath, Any], Any], tree: Any, path: TreePath = ()) -> Any:
    """A new tree with the same kinds of containers, and with `change(path, leaf)` in the place of each leaf."""
    children = children_of(tree)
    if children is None:
        return change(path, tree)
    if len(path) == DEEPEST_TREE:
        raise UsageError(f"x0 is nested more than {DEEPEST_TREE} levels deep, or contains itself")
    changed = {key: map_leaves(change, child, (*path, key)) for key, child in children.items()}
    return _rebuilt(tree, changed)


def children_of(node: Any) -> Mapping[Any, Any] | None:
    """By their keys, indices or field names. None for a leaf."""
    if isinstance(node, Mapping):
        return node
    if isinstance(node, list | tuple):
        return dict(enumerate(node))
    if is_array(node) or is_ours(node):
        return None
    if _is_jax_node(node):
        children, _ = _jax_children(node)
        return dict(enumerate(children))
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    return None


def is_ours(node: Any) -> bool:
    """Such as an `es.Real`, whose fields are not the user's parameters."""
    return type(node).__module__.startswith("es_engine.")


def path_text(root: str, path: TreePath) -> str:
    """Such as `x0['layers'][0]`."""
    return root + "".join(f"[{key!r}]" for key in path)


def _rebuilt(node: Any, children: dict[Any, Any]) -> Any:
    if isinstance(node, dict):
        new = copy.copy(node)  # It keeps the class and its attributes, such as the versions in a `state_dict`.
        new.update(children)
        return new
    if isinstance(node, Mapping):
        make_mapping: Any = type(node)
        return make_mapping(children)
    if hasattr(node, "_make"):  # a named tuple
        return node._make(children.values())
    if isinstance(node, list | tuple):
        return type(node)(children.values())
    if _is_jax_node(node):
        _, structure = _jax_children(node)
        return structure.unflatten(children.values())
    record = copy.copy(node)
    for name, child in children.items():
        object.__setattr__(record, name, child)  # The dataclass may be frozen.
    return record


def _is_jax_node(node: Any) -> bool:
    tree_util = sys.modules.get("jax.tree_util")
    return tree_util is not None and node is not None and not tree_util.all_leaves([node])


def _jax_children(node: Any) -> Any:
    """The node's own children, and the structure that puts them together again."""
    return sys.modules["jax.tree_util"].tree_flatten(node, is_leaf=lambda child: child is not node)
