"""The settings files of a run: how they are written, and what those of earlier releases lack."""

from pathlib import Path

from es_engine.errors import UsageError
from es_engine.storage import Tree
from es_engine.storage.config_text import commented_toml_text
from es_engine.training.config.layers import DEFAULT, ConfigLayer

ADDED_SETTINGS = {
    "physics": "mujoco",
    "filter.robust": False,
    "filter.cutoff": 1e-7,
    "info": (),
    "whitening": 0.0,
    "overlap": 0,
}
"""By dotted key, the value that behaves as release 0.1.0 did, where that had no such setting or another default."""
ADDED_LAYER = ConfigLayer.of(ADDED_SETTINGS, DEFAULT.because("as in the release that wrote the file"))


def require_training_config(tree: Tree, path: Path) -> None:
    """Refuse the config.toml that `es.minimize` writes. `tree` is what the file at `path` holds."""
    if tree.get("kind") == "minimize":
        raise UsageError(
            f"{path.parent} holds a search of es.minimize, and not a run that trains a policy; "
            "to resume it, call es.minimize again with the same out"
        )


def toml_text(tree: Tree) -> str:
    """The text of a complete file."""
    return commented_toml_text(tree, comments={})


def with_added_settings(stored: Tree) -> Tree:
    """Complete settings of any release, with those that were added since."""
    tree = dict(stored)
    for key, value in ADDED_SETTINGS.items():
        table, dot, name = key.partition(".")
        if not dot:
            tree.setdefault(key, value)
        elif isinstance(tree.get(table), dict):
            tree[table] = {name: value} | tree[table]
    return tree
