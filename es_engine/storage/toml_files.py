"""Reading the TOML files that users type."""

import codecs
import re
import tomllib
from pathlib import Path

from es_engine.errors import UsageError, unknown
from es_engine.nesting import check_text_depth, too_deep
from es_engine.storage.config_text import NONE_IN_TOML, VERSION_KEY, replaced
from es_engine.storage.trees import FORMAT_VERSION, Tree

LARGEST_FILE = 1_000_000  # bytes
_USUAL_MISTAKES = 'In TOML, text such as "Hopper-v5" needs straight quotes, and true and false are in lower case'


def read_toml(path: Path) -> Tree:
    """Read a file as editors save it: UTF-8 or UTF-16, with or without a byte-order mark, with any line ends."""
    text = _decoded(_read_bytes(path))
    check_text_depth(str(path), text)
    try:
        tree: Tree = replaced(tomllib.loads(text), NONE_IN_TOML, None)
    except RecursionError:  # Dotted keys in inline tables add up.
        raise too_deep(str(path)) from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}{_syntax_hint(text, str(error))}") from None
    version = tree.get(VERSION_KEY, 1)
    if not (isinstance(version, int) and version <= FORMAT_VERSION):
        raise UsageError(f"{path} has format version {version!r}, and this es-engine reads up to {FORMAT_VERSION}")
    return tree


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
    """The line that a syntax error is in, and the usual causes.

    Before Python 3.14, tomllib gives the line only in its message. The hint is left out if that wording changes.
    """
    place = re.search(r"at line (\d+)", message)
    if place is None:
        return ""
    line = text.split("\n")[int(place[1]) - 1].strip()
    return f", in {line[:80]!r}. {_USUAL_MISTAKES}"
