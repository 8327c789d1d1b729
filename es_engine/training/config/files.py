"""Settings as TOML files."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from es_engine.errors import UsageError, unknown
from es_engine.storage import FORMAT_VERSION, Tree

LARGEST_FILE = 1_000_000  # bytes
VERSION_KEY = "format_version"  # marks a file that holds every setting, to which no preset is added
_NONE = {"python": "None"}  # TOML has no null, and an environment's argument may be None


def read_toml(path: Path) -> Tree:
    """Read a file as editors save it: UTF-8 or UTF-16, with or without a byte-order mark, with any line ends."""
    try:
        with open(path, "rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except FileNotFoundError:
        raise unknown("settings file", path, map(str, path.parent.glob("*.toml"))) from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > LARGEST_FILE:
        raise UsageError(f"{path} is larger than a settings file may be, {LARGEST_FILE:,} bytes")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    try:
        tree: Tree = _replace(tomllib.loads(text), _NONE, None)
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}{_culprit(text, str(error))}") from None
    if not (isinstance(version := tree.get(VERSION_KEY, 1), int) and version <= FORMAT_VERSION):
        raise UsageError(f"{path} has format version {version!r}, and this es-engine reads up to {FORMAT_VERSION}")
    return tree


def with_added_settings(stored: Tree) -> Tree:
    """Complete settings, perhaps of an earlier release. One that was added since gets the value that acts as before."""
    return {"physics": "mujoco"} | stored


def toml_text(tree: Tree) -> str:
    """A complete set of settings as the text of a file."""
    return tomli_w.dumps({VERSION_KEY: FORMAT_VERSION, **_replace(tree, None, _NONE)})


def _culprit(text: str, message: str) -> str:
    """The line that the parser's message names, and the usual cause."""
    if not (place := re.search(r"at line (\d+)", message)):
        return ""
    line = text.split("\n")[int(place[1]) - 1].strip()
    advice = '. Text such as "Hopper-v5" or "3h50m" needs straight quotes, and true and false are in lower case'
    return f", in {line[:80]!r}" + advice * message.startswith(("Invalid value", "Expected newline"))


def _replace(node: Any, old: Any, new: Any) -> Any:
    if node == old:
        return new
    if isinstance(node, dict):
        return {key: _replace(value, old, new) for key, value in node.items()}
    return [_replace(each, old, new) for each in node] if isinstance(node, list | tuple) else node


def upgraded(file: Tree) -> Tree:
    """The tree of a checkpoint or a policy file, with the settings that were added after it was written."""
    return file | {"settings": with_added_settings(file["settings"])}
