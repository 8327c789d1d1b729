"""Named sets of settings, one TOML file each.

A file has a `description`, and a table for each environment. The table `"*"` is for any other environment.
A table applies under every algorithm, except for its part `with.NAME`, which applies only under the algorithm NAME.
"""

import functools
import tomllib
from pathlib import Path
from typing import NamedTuple

from es_engine.errors import UsageError, unknown
from es_engine.storage import Tree

_FILES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
_ANY_ENV = "*"
_NO_PRESET = "none"


class PresetInfo(NamedTuple):
    """What `es-train --list-presets` says about a preset."""

    name: str
    description: str
    environments: list[str]


def preset_name(text: object) -> str:
    """The one spelling of a preset's name."""
    name = str(text).strip().lower().replace("_", "-")
    if name not in _FILES and name != _NO_PRESET:
        raise unknown("preset", text, [*_FILES, _NO_PRESET])
    return name


def preset(name: str, env: str) -> tuple[Tree, dict[str, Tree]]:
    """The preset's settings for an environment under every algorithm, and its further settings by algorithm."""
    if name == _NO_PRESET:
        return {}, {}
    tables = _read(name)
    table = tables.get(env, tables.get(_ANY_ENV))
    if table is None and name != "default":
        raise UsageError(f"the preset {name} has no settings for {env}; it covers {', '.join(_environments(name))}")
    shared = dict(table or {})
    by_algorithm = shared.pop("with", {})
    return shared, by_algorithm


def list_presets() -> list[PresetInfo]:
    return [PresetInfo(name, _read(name)["description"], _environments(name)) for name in _FILES]


def _environments(name: str) -> list[str]:
    return [env.replace(_ANY_ENV, "any other environment") for env in _read(name) if env != "description"]


@functools.cache
def _read(name: str) -> Tree:
    return tomllib.loads(_FILES[name].read_text(encoding="utf-8"))
