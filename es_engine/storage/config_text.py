"""The text of a run's config.toml: one value a line, each with a comment."""

from collections.abc import Mapping
from typing import Any

import tomli_w

from es_engine.storage.trees import FORMAT_VERSION, Tree

VERSION_KEY = "format_version"
"""A file with this key is complete: it holds every setting, and no preset is added to it."""

NONE_IN_TOML = {"python": "None"}  # TOML has no null, and an environment's argument may be None.


def commented_toml_text(tree: Tree, comments: Mapping[str, str]) -> str:
    """The text of a complete file, with one value a line and a comment beside it. `comments` are by dotted key."""
    tree = replaced(tree, None, NONE_IN_TOML)
    tables = {name: value for name, value in tree.items() if isinstance(value, dict)}
    lines = [_assignment(VERSION_KEY, FORMAT_VERSION)]
    for name, value in tree.items():
        if name not in tables:
            lines.append(_commented_line(name, value, comments.get(name, "")))
    for table, values in tables.items():
        lines += ["", f"[{table}]"]
        for name, value in values.items():
            lines.append(_commented_line(name, value, comments.get(f"{table}.{name}", "")))
    return "\n".join(lines) + "\n"


def replaced(node: Any, old: Any, new: Any) -> Any:
    """A copy of a tree with `new` in place of every `old`."""
    if node == old:
        return new
    if isinstance(node, dict):
        return {key: replaced(value, old, new) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [replaced(item, old, new) for item in node]
    return node


def _commented_line(name: str, value: Any, comment: str) -> str:
    if not comment:
        return _assignment(name, value)
    # A comment may quote a user's text. A line end in it would end the comment, so such characters are escaped.
    printable = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in comment)
    return f"{_assignment(name, value)}  # {printable}"


def _assignment(name: str, value: Any) -> str:
    quoted_name = tomli_w.dumps({name: 0}).removesuffix(" = 0\n")
    return f"{quoted_name} = {_one_line(value)}"


def _one_line(value: Any) -> str:
    """A value in TOML. tomli_w would spread a list or a table over several lines, so it writes only what is in them."""
    if isinstance(value, dict):
        return "{" + ", ".join(_assignment(name, item) for name, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_one_line(item) for item in value) + "]"
    return tomli_w.dumps({"value": value}).removeprefix("value = ").removesuffix("\n")
