"""Writing a policy file for a policy that a user holds."""

import dataclasses
import os
from pathlib import Path

from es_engine.errors import UsageError
from es_engine.policies.architecture import Architecture
from es_engine.storage import Tree, keys, save_tree

ORIGIN_KEYS = ("settings", "folders")  # of a policy file: its environment, and where the user's modules are


def save_policies(path: str | os.PathLike[str], policies: Tree, architecture: Architecture, origin: Tree) -> None:
    """`origin` is empty for a policy that was made without an environment."""
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() != ".h5":
        raise UsageError(f"save writes an .h5 file, got {path!r:.80}; es.export writes the other formats")
    settings = origin.get("settings", {}) | {
        "policy": architecture.network.name,
        "filter": dataclasses.asdict(architecture.filter),
        "actions": dataclasses.asdict(architecture.actions.settings),
    }
    folders = origin.get("folders", [os.getcwd()])
    tree = {keys.POLICIES: policies, "generation": 0, "settings": settings, "folders": folders}
    save_tree(Path(path).expanduser(), tree, kind="policy")
