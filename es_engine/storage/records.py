"""Objects to and from trees, through an explicit mapping, so that an attribute's name is not the file format.

A stored class declares `stored = {"key in the file": "attribute"}`. Rename the attribute freely; never change the key.
"""

from collections.abc import Mapping
from typing import Any

from es_engine.storage.trees import Tree

Stored = Mapping[str, str]


def stored_values(record: object, stored: Stored) -> Tree:
    """The record's attributes, by their keys in the file."""
    return {key: getattr(record, attribute) for key, attribute in stored.items()}


def stored_attributes(tree: Tree, stored: Stored) -> dict[str, Any]:
    """The tree's values, by the names of their attributes. A key that an older file lacks is left out."""
    return {attribute: tree[key] for key, attribute in stored.items() if key in tree}
