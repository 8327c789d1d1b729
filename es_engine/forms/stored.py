"""A form in a file. It keeps the keys, shapes, dtypes and constants, but no class: containers become plain ones.

A module comes back as its `state_dict`. Every key in this file is part of the file format.
"""

from collections.abc import Mapping
from typing import Any

from es_engine.forms.arrays import converted, dtype_name, empty_of, is_array, library_of, to_numpy
from es_engine.forms.containers import children_of
from es_engine.forms.slots import Slot
from es_engine.forms.tree_form import TreeForm
from es_engine.storage import Tree


def form_tree(form: TreeForm) -> Tree:
    numbers = {slot: number for number, slot in enumerate(form.slots)}
    slots = [
        {"path": [_key(key) for key in slot.path], "start": slot.start, "shape": slot.shape, **_kind(slot.like)}
        for slot in form.slots
    ]
    return {"layout": form.layout, "slots": slots, "template": _node_tree(form.template, numbers)}


def form_from_tree(tree: Tree) -> TreeForm:
    slots = [Slot(tuple(each["path"]), each["start"], each["shape"], _like(each)) for each in tree["slots"]]
    return TreeForm(_node_from(tree["template"], slots), slots)


def _node_tree(node: Any, numbers: dict[Slot, int]) -> Tree:
    if isinstance(node, Slot):
        return {"slot": numbers[node]}
    children = children_of(node)
    if children is None:
        return _constant_tree(node)
    items = [_node_tree(child, numbers) for child in children.values()]
    if isinstance(node, list | tuple):
        return {"list" if isinstance(node, list) else "tuple": items}
    return {"keys": [_key(key) for key in children], "values": items}


def _constant_tree(leaf: Any) -> Tree:
    """What a file cannot hold, such as a function, becomes None."""
    if is_array(leaf) and any(word in dtype_name(leaf) for word in ("float", "int", "bool")):
        return {"array": to_numpy(leaf), **_kind(leaf)}
    return {"constant": leaf if isinstance(leaf, str | int | float) else None}


def _node_from(tree: Mapping[str, Any], slots: list[Slot]) -> Any:
    if "slot" in tree:
        return slots[tree["slot"]]
    if "array" in tree:
        return converted(tree["array"], _like(tree))
    if "constant" in tree:
        return tree["constant"]
    if "keys" in tree:
        return {key: _node_from(value, slots) for key, value in zip(tree["keys"], tree["values"], strict=True)}
    if "list" in tree:
        return [_node_from(item, slots) for item in tree["list"]]
    return tuple(_node_from(item, slots) for item in tree["tuple"])


def _key(key: Any) -> str | int:
    return key if isinstance(key, str | int) else repr(key)


def _kind(array: Any) -> Tree:
    return {} if array is None else {"library": library_of(array), "dtype": dtype_name(array)}


def _like(tree: Mapping[str, Any]) -> Any:
    return empty_of(tree["library"], tree["dtype"]) if "dtype" in tree else 0.0
