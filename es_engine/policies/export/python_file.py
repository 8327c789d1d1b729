"""The export as one Python file: the text of standalone.py, followed by the policy as data."""

import base64
import io
import pprint
import runpy
from pathlib import Path
from typing import Any

import numpy as np

from es_engine.errors import UsageError
from es_engine.policies.export import standalone
from es_engine.policies.export.parts import parts_of
from es_engine.policies.policy import Policy

_SOURCE = Path(standalone.__file__).read_text(encoding="utf-8")
FIRST_LINE = _SOURCE.partition("\n")[0]


def write(policy: Policy, path: Path) -> None:
    arrays: list[Any] = []
    data = pprint.pformat(_literal(parts_of(policy), arrays), width=112, compact=True, sort_dicts=False)
    archive = io.BytesIO()
    np.savez_compressed(archive, *arrays)
    code = _SOURCE[: _SOURCE.index("_describe: Any")]
    described = "def _describe(arrays):\n    return " + data.replace("\n", "\n" + " " * 11)
    text = base64.encodebytes(archive.getvalue()).decode()
    path.write_text(f'{code}{described}\n\n\n_ARRAYS = """\n{text}"""\n', encoding="utf-8")


def load(policy: Policy, path: Path) -> Any:
    return runpy.run_path(str(path))["Policy"]()


class _Array(int):
    def __repr__(self) -> str:
        return f"arrays[{int(self)}]"


def _literal(node: Any, arrays: list[Any]) -> Any:
    """A copy of built-in types alone, whose `repr` is data whatever the user's names hold."""
    if isinstance(node, np.ndarray):
        arrays.append(node)
        return _Array(len(arrays) - 1)
    if isinstance(node, dict):
        return {_literal(key, arrays): _literal(value, arrays) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return (list if isinstance(node, list) else tuple)(_literal(each, arrays) for each in node)
    node = node.item() if isinstance(node, np.generic) else node
    if isinstance(node, str):
        return "".join(node)  # a subclass, such as an enumeration, has a repr of its own
    for kind in (bool, int, float):
        if isinstance(node, kind) and np.isfinite(float(node)):
            return kind(node)
    if node is not None:
        raise UsageError(f"cannot export the Dict key {node!r:.80}; use text, numbers or tuples of them")
    return None
