"""The formats of an export: which one a path means, and what each can hold."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from es_engine.errors import UsageError
from es_engine.policies.export import keras_file, onnx_file, python_file, saved_model
from es_engine.policies.keras.traced import TracedNetwork
from es_engine.policies.networks import Network
from es_engine.policies.policy import Policy


class Format(NamedTuple):
    name: str
    example: str
    write: Callable[[Policy, Path], None]
    load: Callable[[Policy, Path], Any]  # gives something with `reset` and `act`, in the format's own runtime


PYTHON = Format("a Python file", "policy.py", python_file.write, python_file.load)
KERAS = Format("a Keras file", "policy.keras", keras_file.write, keras_file.load)
ONNX = Format("an ONNX file", "policy.onnx", onnx_file.write, onnx_file.load)
SAVED_MODEL = Format("a SavedModel", "policy/", saved_model.write, saved_model.load)
_BY_SUFFIX = {Path(each.example).suffix: each for each in (PYTHON, KERAS, ONNX, SAVED_MODEL)}


def format_for(target: str, network: Network) -> Format:
    """The format that `target` names, if it can hold this network."""
    path = Path(target).expanduser()
    folder = target.endswith(os.sep) or (os.path.isdir(path) and path.suffix.lower() not in _BY_SUFFIX)
    chosen = SAVED_MODEL if folder else _BY_SUFFIX.get(path.suffix.lower())
    if chosen is None:
        raise UsageError(f"cannot tell a format from {target}; use {_listed(list(_BY_SUFFIX.values()))}")
    if isinstance(network, TracedNetwork) and chosen not in (able := [KERAS] * bool(network.model) + [SAVED_MODEL]):
        why = "layers that only TensorFlow runs"
        if chosen is KERAS:
            why = "memory" if network.memory else "code of your own, or integer weights"
        raise UsageError(f"{chosen.name} cannot hold this policy, whose model has {why}; use {_listed(able)}")
    return chosen


def check_replaceable(path: Path, chosen: Format) -> None:
    """An export replaces only its own kind."""
    if not path.exists():
        return
    if chosen is SAVED_MODEL:
        own = path.is_dir() and {entry.name for entry in path.iterdir()} <= saved_model.CONTENTS
        own = own and ((path / "saved_model.pb").exists() or not any(path.iterdir()))
    else:
        own = path.is_file()
        if own and chosen is PYTHON and (content := path.read_bytes()):
            own = content.startswith(python_file.FIRST_LINE.encode())
    if not own:
        raise UsageError(f"{path} exists and is not {chosen.name} of a policy; give another name, or remove it")


def _listed(formats: list[Format]) -> str:
    return " or ".join(f"{each.name} ({each.example})" for each in formats)
