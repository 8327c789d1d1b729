"""Named sets of settings, one TOML file each.

A file has a `description`, and a table for each environment or `"*"` for any. That table applies under every
algorithm, and its `with.NAME` under that algorithm alone.
"""

import functools
import tomllib
from pathlib import Path

from es_engine.errors import UsageError, unknown
from es_engine.storage import Tree

_FILES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
_ANY = "*"


def preset_name(text: object) -> str:
    name = str(text).strip().lower().replace("_", "-")
    if name not in _FILES and name != "none":
        raise unknown("preset", text, [*_FILES, "none"])
    return name


def preset(name: str, env: str) -> tuple[Tree, dict[str, Tree]]:
    """The settings for an environment, and the further ones by algorithm."""
    tables = _read(name) if name != "none" else {}
    if name not in ("default", "none") and env not in tables and _ANY not in tables:
        raise UsageError(f"the preset {name} has no settings for {env}; it covers {', '.join(_covered(name))}")
    shared = dict(tables.get(env) or tables.get(_ANY) or {})
    return shared, shared.pop("with", {})


def list_presets() -> list[tuple[str, str, list[str]]]:
    """Each preset's name, description and environments."""
    return [(name, _read(name)["description"], _covered(name)) for name in _FILES]


def _covered(name: str) -> list[str]:
    return [env.replace(_ANY, "any other environment") for env in _read(name) if env != "description"]


@functools.cache
def _read(name: str) -> Tree:
    return tomllib.loads(_FILES[name].read_text(encoding="utf-8"))
