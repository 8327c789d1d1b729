"""The export as one Python file: the code of standalone.py, followed by the policy as data."""

import base64
import io
import math
import pprint
import runpy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.policies.export.parts import ActionPart, FilterPart, LayerPart, LeafTensor, ObservationPart, PolicyParts
from es_engine.policies.file_format import layer_tree
from es_engine.policies.policy import Policy
from es_engine.policies.spaces import Space
from es_engine.storage import Tree

_TEMPLATE = Path(__file__).with_name("standalone.py")
_PLACEHOLDERS_START = "_describe: Any"  # the template's text from here on is replaced by the data
_RETURN = "    return "
_DATA_WIDTH = 112  # columns

# Every export has this first line, and an export overwrites a Python file only if that file has it too.
FIRST_LINE = '"""A policy trained with es-engine. It needs NumPy alone.'


def write(policy: Policy, parts: PolicyParts, path: Path) -> None:
    template = _TEMPLATE.read_text(encoding="utf-8")
    code = template[: template.index(_PLACEHOLDERS_START)]

    arrays: list[Array] = []
    plain_data = _as_literal(description(policy, parts), arrays)
    literal = pprint.pformat(plain_data, width=_DATA_WIDTH, compact=True, sort_dicts=False)
    literal = literal.replace("\n", "\n" + " " * len(_RETURN))
    describe_function = f"def _describe(arrays):\n{_RETURN}{literal}\n"

    archive = io.BytesIO()
    np.savez_compressed(archive, *arrays)
    encoded = base64.encodebytes(archive.getvalue()).decode()
    arrays_constant = f'_ARRAYS = """\n{encoded}"""\n'

    path.write_text(f"{code}{describe_function}\n\n{arrays_constant}", encoding="utf-8")


def load(policy: Policy, parts: PolicyParts, path: Path) -> Any:
    namespace = runpy.run_path(str(path))
    return namespace["Policy"]()


def is_replaceable(path: Path) -> bool:
    """Whether `path` is an earlier export."""
    return path.is_file() and path.read_bytes().startswith(FIRST_LINE.encode())


def description(policy: Policy, parts: PolicyParts) -> Tree:
    """The policy's parts as the dicts that the code of standalone.py reads."""
    return {
        "observations": [_observation_dict(part) for part in parts.observations],
        "filter": _filter_dict(parts.filter),
        "layers": [_layer_dict(part) for part in parts.layers],
        "actions": [_action_dict(part) for part in parts.actions],
        "action_nesting": _nesting(policy.action_space),
    }


def _tensor_dict(tensor: LeafTensor) -> Tree:
    return {"label": tensor.label, "path": tensor.path, "shape": tensor.shape, "dtype": tensor.dtype}


def _observation_dict(part: ObservationPart) -> Tree:
    one_hot = None
    if part.one_hot is not None:
        one_hot = {"entries": part.one_hot.entries, "categories": part.one_hot.categories}
    return _tensor_dict(part.tensor) | {"one_hot": one_hot}


def _filter_dict(part: FilterPart | None) -> Tree | None:
    if part is None:
        return None
    return {"mean": part.mean, "gain": part.gain, "clip": part.clip}


def _layer_dict(part: LayerPart) -> Tree:
    return layer_tree(part.layer) | {"memory_size": part.memory_size, "arrays": part.arrays}


def _action_dict(part: ActionPart) -> Tree:
    return _tensor_dict(part.tensor) | {
        "output_indices": part.output_indices,
        "is_choice": part.is_choice,
        "tanh": part.tanh,
        "offset": part.offset,
        "scale": part.scale,
        "low": part.low,
        "high": part.high,
        "is_rounded": part.is_rounded,
        "is_python_int": part.is_python_int,
    }


def _nesting(space: Space) -> Any:
    """The dicts and tuples of an element of the space, with None in the place of each leaf."""
    if isinstance(space, spaces.Dict):
        return {key: _nesting(child) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nesting(child) for child in space.spaces)
    return None


@dataclass(frozen=True)
class _ArrayReference:
    """Takes the place of an array in the description. It prints as the code that looks the array up."""

    index: int

    def __repr__(self) -> str:
        return f"arrays[{self.index}]"


def _as_literal(node: Any, arrays: list[Array]) -> Any:
    """A copy of `node` whose `repr` is plain data. Each array moves into `arrays`.

    The keys of a Dict space come from the user. A subclass of `str` or `int`, such as an enumeration, has a `repr` of
    its own, which must not become code in the file. So the copy has exactly the built-in types.
    """
    if isinstance(node, np.ndarray):
        arrays.append(node)
        return _ArrayReference(len(arrays) - 1)
    if isinstance(node, dict):
        return {_as_literal(key, arrays): _as_literal(value, arrays) for key, value in node.items()}
    if isinstance(node, list):
        return [_as_literal(child, arrays) for child in node]
    if isinstance(node, tuple):
        return tuple(_as_literal(child, arrays) for child in node)
    return _built_in_scalar(node)


def _built_in_scalar(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return "".join(value)  # `str(value)` would call the `__str__` of a subclass
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    raise UsageError(f"cannot export the Dict key {value!r:.80}; use text, numbers or tuples of them")
