"""A tree of dicts, lists, arrays, numbers, strings and None as one HDF5 file.

The root's attributes name the format, its version and the kind of content. The dataset `tree` is the tree as JSON, in
which each array is replaced by the name of its own dataset under `arrays/`. The attribute `sha256` covers both.
"""

import hashlib
import io
import json
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from es_engine.errors import UsageError
from es_engine.storage.atomic import atomic_write

Tree = dict[str, Any]

FORMAT = "es-engine"
FORMAT_VERSION = 1
_ARRAY = "$array"


class DamagedFileError(UsageError):
    """The file is cut short, has changed since it was written, or is not HDF5 at all."""


def save_tree(path: str | os.PathLike[str], tree: Tree, *, kind: str, previous: Path | None = None) -> None:
    """Write `tree` atomically. The file that it replaces moves to `previous` if given."""
    import h5py

    arrays: dict[str, np.ndarray] = {}
    text = json.dumps(_without_arrays(tree, "", arrays)).encode()
    image = io.BytesIO()  # built in memory: HDF5 then needs no file lock, and a full disk is an ordinary error
    with h5py.File(image, "w", libver=("v110", "v110")) as file:  # this version checksums its own structure
        attributes = {"format": FORMAT, "kind": kind, "sha256": _checksum(text, arrays)}
        file.attrs.update({name: np.bytes_(value) for name, value in attributes.items()})
        file.attrs["format_version"] = FORMAT_VERSION
        file["tree"] = np.bytes_(text)
        for name, array in arrays.items():
            file[f"arrays/{name}"] = array
    atomic_write(Path(path), image.getbuffer(), previous=previous)


def load_tree(path: str | os.PathLike[str], *, kind: str | tuple[str, ...]) -> Tree:
    """Read a tree of this kind (or one of these kinds), or raise a `UsageError` that says why not."""
    import h5py

    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    kinds = (kind,) if isinstance(kind, str) else kind
    try:
        with h5py.File(io.BytesIO(content), "r") as file:
            attributes = {name: _text(value) for name, value in file.attrs.items()}
            _check_header(path, attributes, kinds)
            return _read_tree(file, attributes["sha256"])
    except UsageError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise DamagedFileError(f"{path} is damaged, or is not an HDF5 file: {error}") from error


def _read_tree(file: Any, checksum: str) -> Tree:
    arrays: dict[str, np.ndarray] = {}

    def restore_array(node: dict[str, Any]) -> Any:
        if node.keys() != {_ARRAY}:
            return node
        label = node[_ARRAY]
        if isinstance(label, list):
            return dict(label)
        arrays[label] = np.asarray(file["arrays"][label])
        return arrays[label]

    text = bytes(file["tree"][()])
    tree: Tree = json.loads(text, object_hook=restore_array)
    if _checksum(text, arrays) != checksum:
        raise ValueError("its checksum does not match")
    return tree


def _check_header(path: object, attributes: dict[str, str], kinds: tuple[str, ...]) -> None:
    if attributes.get("format") != FORMAT:
        raise UsageError(f"{path} is an HDF5 file, but es-engine did not write it")
    if int(attributes["format_version"]) > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {attributes['format_version']}, and this es-engine reads up to version "
            f"{FORMAT_VERSION}; upgrade es-engine"
        )
    if attributes["kind"] not in kinds:
        raise UsageError(f"{path} is a file of kind {attributes['kind']!r}; expected {' or '.join(map(repr, kinds))}")


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _without_arrays(node: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """A copy that JSON can hold. Arrays move into `arrays`, under a readable name."""
    if isinstance(node, np.ndarray):
        if node.dtype.kind not in "biuf":
            raise TypeError(f"cannot store {name}: an array of {node.dtype}")
        label = _new_label(name, arrays)
        arrays[label] = node
        return {_ARRAY: label}
    if isinstance(node, dict):
        if not all(isinstance(key, str) for key in node):
            raise TypeError(f"cannot store {name}: keys must be strings")
        table = {key: _without_arrays(value, f"{name}.{key}", arrays) for key, value in node.items()}
        # A user's dict that would be taken for an array is stored as a list of its items.
        return {_ARRAY: list(table.items())} if table.keys() == {_ARRAY} else table
    if isinstance(node, list | tuple):
        return [_without_arrays(value, f"{name}.{index}", arrays) for index, value in enumerate(node)]
    if isinstance(node, np.generic):
        node = node.item()
    if node is None or isinstance(node, bool | int | float | str):
        return node
    raise TypeError(f"cannot store {name}: a {type(node).__name__}")


def _new_label(name: str, taken: Collection[str]) -> str:
    """A name for an array's dataset that HDF5 accepts and that no other array has."""
    label = re.sub(r"[^\w.]", "_", name).strip(".")
    while not label or label in taken:
        label += "_"
    return label


def _checksum(text: bytes, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text)
    for name in sorted(arrays):
        digest.update(f"{arrays[name].dtype.str}{arrays[name].shape}".encode())
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()
