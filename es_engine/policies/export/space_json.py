"""A policy's spaces as JSON, for the exports that carry them as text."""

import json
import math
from typing import Any

import numpy as np

from es_engine.policies.file_format import space_tree
from es_engine.policies.policy import Policy


def spaces_as_json(policy: Policy) -> dict[str, str]:
    return {
        "observation_space": json.dumps(_plain(space_tree(policy.observation_space))),
        "action_space": json.dumps(_plain(space_tree(policy.action_space))),
    }


def _plain(node: Any) -> Any:
    """Arrays become nested lists. JSON has no infinity, so that becomes the text "inf" or "-inf"."""
    if isinstance(node, dict):
        shape = {"shape": node["low"].shape} if node["kind"] == "Box" else {}
        return {key: _plain(value) for key, value in (node | shape).items()}
    if isinstance(node, np.ndarray | np.generic):
        node = node.tolist()
    if isinstance(node, list | tuple):
        return [_plain(child) for child in node]
    if isinstance(node, float | np.floating):
        number = float(node)
        return number if math.isfinite(number) else str(number)
    return node
