"""Reading policies from files: `policy.h5`, or the latest centre in a checkpoint."""

import os
from pathlib import Path
from typing import Any

from es_engine.errors import UsageError
from es_engine.policies.policy_set import PolicySet
from es_engine.policies.pytorch.sources import with_modules
from es_engine.policies.saving import ORIGIN_KEYS
from es_engine.search.folder import POLICY_FILE
from es_engine.storage import Tree, keys, load_tree


def read_policy_file(path: str | os.PathLike[str]) -> Tree:
    """The tree of a policy file or a checkpoint. A run folder stands for its policy file.

    The tree holds the policies under `keys.POLICIES`, and the settings of their run under "settings".
    """
    file = Path(path).expanduser()
    if file.is_dir():
        file /= POLICY_FILE
        if not file.exists():
            raise UsageError(
                f"{path} has no {POLICY_FILE}: it is not the folder of a training run, or that has saved nothing yet"
            )
    return load_tree(file, kind=("policy", "checkpoint"))


def read_policies(path: str | os.PathLike[str]) -> PolicySet:
    """The policies of a run folder, a policy file or a checkpoint."""
    return PolicySet.from_tree(read_policy_file(path)[keys.POLICIES])


def load_policy(path: str | os.PathLike[str], *, module: Any = None) -> Any:
    """Load a `Policy` from a run folder, a policy file or a checkpoint. No code that the file names runs.

    `module` is needed for a PyTorch policy that the kernels cannot run: a module of its class, with any weights.
    For a multi-agent run, the result is a `PolicySet`: a mapping of policies by name, which acts for all agents.
    """
    file = read_policy_file(path)
    policies = with_modules(PolicySet.from_tree(file[keys.POLICIES]), module, folders=None)
    return policies.for_users({key: file[key] for key in ORIGIN_KEYS})
