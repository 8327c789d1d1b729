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
_FIRST_RELEASE = Path(__file__).parent / "first_release"  # the presets that have changed since
_ANY_ENV = "*"
NO_PRESET = "none"


class PresetInfo(NamedTuple):
    """What `es-train --list-presets` says about a preset."""

    name: str
    description: str
    environments: list[str]


def preset_name(text: object) -> str:
    """The one spelling of a preset's name."""
    name = str(text).strip().lower().replace("_", "-")
    if name not in _FILES and name != NO_PRESET:
        raise unknown("preset", text, [*_FILES, NO_PRESET])
    return name


def preset_table(name: str, env: str, *, first_release: bool = False) -> Tree:
    """The preset's table for an environment. It is empty if the default preset has none."""
    if name == NO_PRESET:
        return {}
    path = _FILES[name]
    if first_release and (_FIRST_RELEASE / path.name).exists():
        path = _FIRST_RELEASE / path.name
    tables = _read(path)
    table: Tree | None = tables.get(env, tables.get(_ANY_ENV))
    if table is None and name != "default":
        raise UsageError(f"the preset {name} has no settings for {env}; it covers {', '.join(_environments(path))}")
    return table or {}


def list_presets() -> list[PresetInfo]:
    return [PresetInfo(name, _read(path)["description"], _environments(path)) for name, path in _FILES.items()]


def _environments(path: Path) -> list[str]:
    return [env.replace(_ANY_ENV, "any other environment") for env in _read(path) if env != "description"]


@functools.cache
def _read(path: Path) -> Tree:
    return tomllib.loads(path.read_text(encoding="utf-8"))
