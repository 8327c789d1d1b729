"""Policies in files: `policy.h5`, and the latest centre in a checkpoint."""

import os
from pathlib import Path
from typing import Any

from es_engine.errors import UsageError
from es_engine.policies.policy_set import PolicySet
from es_engine.search.folder import POLICY_FILE
from es_engine.storage import Tree, load_tree


def read_policy_file(path: str | os.PathLike[str]) -> Tree:
    """The tree of a run folder's policy, a policy file or a checkpoint. Each has a `policies` and its run's `settings`."""
    file = Path(path).expanduser()
    if file.is_dir():
        file /= POLICY_FILE
        if not file.exists():
            raise UsageError(f"{path} has no {POLICY_FILE}: it is not a run folder, or its run has saved nothing yet")
    return load_tree(file, kind=("policy", "checkpoint"))


def load_policy(path: str | os.PathLike[str]) -> Any:
    """Load a `Policy`, or a team of them for several agents. A folder means its policy.h5. Runs no user code."""
    return PolicySet.from_tree(read_policy_file(path)["team"]).for_users()
