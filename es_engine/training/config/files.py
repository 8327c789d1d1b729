"""Reading and writing settings as TOML files."""

import codecs
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from es_engine.errors import UsageError, unknown
from es_engine.storage import FORMAT_VERSION, Tree

LARGEST_FILE = 1_000_000  # bytes

VERSION_KEY = "format_version"
"""A file with this key is complete: it holds every setting, and no preset is added to it."""

ADDED_SETTINGS = {"physics": "mujoco"}
"""The settings that release 0.1.0 did not have, each with the value that behaves as that release did."""

_NONE = {"python": "None"}  # TOML has no null, and an environment's argument may be None.


def read_toml(path: Path) -> Tree:
    """Read a file as editors save it: UTF-8 or UTF-16, with or without a byte-order mark, with any line ends."""
    text = _decoded(_read_bytes(path))
    try:
        tree: Tree = _replace(tomllib.loads(text), _NONE, None)
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}{_syntax_hint(text, str(error))}") from None
    version = tree.get(VERSION_KEY, 1)
    if not (isinstance(version, int) and version <= FORMAT_VERSION):
        raise UsageError(f"{path} has format version {version!r}, and this es-engine reads up to {FORMAT_VERSION}")
    return tree


def require_training_config(tree: Tree, path: Path) -> None:
    """Refuse the config.toml that `es.minimize` writes. `tree` is what the file at `path` holds."""
    if tree.get("kind") == "minimize":
        raise UsageError(
            f"{path.parent} holds a search of es.minimize, and not a run that trains a policy; "
            "to resume it, call es.minimize again with the same out"
        )


def toml_text(tree: Tree) -> str:
    """The text of a complete file."""
    return tomli_w.dumps({VERSION_KEY: FORMAT_VERSION, **_replace(tree, None, _NONE)})


def commented_toml_text(tree: Tree, comments: Mapping[str, str]) -> str:
    """The text of a complete file, with one value a line and a comment beside it. `comments` are by dotted key."""
    tree = _replace(tree, None, _NONE)
    tables = {name: value for name, value in tree.items() if isinstance(value, dict)}
    lines = [_assignment(VERSION_KEY, FORMAT_VERSION)]
    for name, value in tree.items():
        if name not in tables:
            lines.append(_commented_line(name, value, comments[name]))
    for table, values in tables.items():
        lines += ["", f"[{table}]"]
        for name, value in values.items():
            lines.append(_commented_line(name, value, comments[f"{table}.{name}"]))
    return "\n".join(lines) + "\n"


def with_added_settings(stored: Tree) -> Tree:
    """Complete settings of any release, with those that were added since."""
    return ADDED_SETTINGS | stored


def upgraded(file: Tree) -> Tree:
    """The tree of a checkpoint or a policy file, with the settings that were added after it was written."""
    return file | {"settings": with_added_settings(file["settings"])}


def _read_bytes(path: Path) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except FileNotFoundError:
        raise unknown("settings file", path, map(str, path.parent.glob("*.toml"))) from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > LARGEST_FILE:
        raise UsageError(f"{path} is larger than a settings file may be, {LARGEST_FILE:,} bytes")
    return content


def _decoded(content: bytes) -> str:
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _syntax_hint(text: str, message: str) -> str:
    """The line that a syntax error is in, and its usual cause.

    Before Python 3.14, tomllib gives the line only in its message. The hint is left out if that wording changes.
    """
    place = re.search(r"at line (\d+)", message)
    if place is None:
        return ""
    line = text.split("\n")[int(place[1]) - 1].strip()
    hint = f", in {line[:80]!r}"
    if message.startswith(("Invalid value", "Expected newline")):
        hint += '. Text such as "Hopper-v5" or "3h50m" needs straight quotes, and true and false are in lower case'
    return hint


def _commented_line(name: str, value: Any, comment: str) -> str:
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


def _replace(node: Any, old: Any, new: Any) -> Any:
    """A copy of a tree with `new` in place of every `old`."""
    if node == old:
        return new
    if isinstance(node, dict):
        return {key: _replace(value, old, new) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [_replace(item, old, new) for item in node]
    return node
