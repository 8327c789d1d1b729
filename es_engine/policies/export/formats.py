"""The formats of an export: which one a path means, what each can hold, and what each may overwrite."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from es_engine.errors import UsageError
from es_engine.policies.export import (
    c_file,
    c_program,
    keras_file,
    npz_file,
    onnx_file,
    python_file,
    saved_model,
    torch_file,
)
from es_engine.policies.export.float32 import float32_obstacle, in_float32
from es_engine.policies.export.graph import tensor_table
from es_engine.policies.export.parts import PolicyParts, parts_of
from es_engine.policies.keras.graph_network import GraphNetwork
from es_engine.policies.networks import Network
from es_engine.policies.policy import Policy
from es_engine.policies.pytorch.eager import EagerNetwork


@dataclass(frozen=True)
class ExportFormat:
    """A kind of file that a policy can be exported as."""

    name: str  # for messages
    example: str  # a path of this format
    write: Callable[[Policy, PolicyParts, Path], None]
    # Returns an object with `reset` and `act`, in the format's own runtime, or None if this machine lacks the runtime.
    load: Callable[[Policy, PolicyParts, Path], Any]
    is_replaceable: Callable[[Path], bool]  # whether an export may overwrite what exists at a path
    if_unchecked: str = ""  # why `load` gave None, and what to do
    if_different: str = ""  # the likely causes of a failed check


PYTHON = ExportFormat("a Python file", "policy.py", python_file.write, python_file.load, python_file.is_replaceable)
C_FILE = ExportFormat(
    "a C file",
    "policy.c",
    c_file.write,
    c_program.load,
    c_file.is_replaceable,
    if_unchecked="no C compiler builds programs for this machine. Install one, or name one in CC",
)
NPZ = ExportFormat("a NumPy archive", "policy.npz", npz_file.write, npz_file.load, npz_file.is_replaceable)
KERAS_FILE = ExportFormat("a Keras file", "policy.keras", keras_file.write, keras_file.load, keras_file.is_replaceable)
ONNX = ExportFormat("an ONNX file", "policy.onnx", onnx_file.write, onnx_file.load, onnx_file.is_replaceable)
SAVED_MODEL = ExportFormat("a SavedModel", "policy/", saved_model.write, saved_model.load, saved_model.is_replaceable)
TORCH_FILE = ExportFormat(
    "a PyTorch state_dict",
    "policy.pt",
    torch_file.write,
    torch_file.load,
    torch_file.is_replaceable,
    if_unchecked="the run's module was an object in a Python session. The weights are copied as they are",
    if_different="A state_dict cannot hold the filter's clip, or a large mean against a small std; use another format",
)
_BY_SUFFIX = {
    ".pt": TORCH_FILE,
    ".pth": TORCH_FILE,
    ".py": PYTHON,
    ".c": C_FILE,
    ".npz": NPZ,
    ".keras": KERAS_FILE,
    ".onnx": ONNX,
    "": SAVED_MODEL,
}

# How far float32 may move an input, in stds, or an action, in its scale.
_NEGLIGIBLE_ROUNDING = 1e-4  # beyond this, a C file uses double unless the user asks for float32
_MOST_ROUNDING = 1e-3  # beyond this, float32 is refused; a check on random observations could miss the loss


def format_for(target: str, network: Network) -> ExportFormat:
    """The format that the path `target` means, if it can hold this network."""
    export_format = _format_of(target)
    if isinstance(network, GraphNetwork):
        _check_holds_graph(export_format, network)
    if isinstance(network, EagerNetwork) and export_format is not TORCH_FILE:
        raise UsageError(f"{export_format.name} cannot hold this policy: {network.reason}; use {_listed([TORCH_FILE])}")
    if export_format is TORCH_FILE and not torch_file.can_hold(network):
        raise UsageError(
            f"{TORCH_FILE.name} holds dense layers, or a policy that came from a PyTorch module, and {network.name} "
            f"is neither; use {_listed([ONNX, PYTHON])}"
        )
    return export_format


def parts_for(export_format: ExportFormat, policy: Policy, float32: bool) -> PolicyParts:
    """The policy's parts, in the precision that the export will have."""
    parts = parts_of(policy)
    if float32:
        if export_format not in (ONNX, C_FILE):
            raise UsageError(f"--float32 goes with {_listed([ONNX, C_FILE])}, not with {export_format.name}")
        obstacle = float32_obstacle(parts, _MOST_ROUNDING)
        if obstacle is not None:
            advice = "export without --float32, or train with a wrapper that shifts or scales it"
            raise UsageError(f"float32 is too coarse for this policy: {obstacle}; {advice}")
        return in_float32(parts)
    if export_format is C_FILE and float32_obstacle(parts, _NEGLIGIBLE_ROUNDING) is None:
        return in_float32(parts)  # many controllers have no hardware for double
    return parts


def interface_lines(export_format: ExportFormat, policy: Policy, parts: PolicyParts, path: Path) -> list[str]:
    """What the report says of how to call the export."""
    if export_format in (PYTHON, NPZ):
        return []
    if export_format is TORCH_FILE:
        return torch_file.describe(policy, parts)
    if export_format is not C_FILE:
        return tensor_table(parts)
    lines = c_file.describe(parts, path)
    if parts.precision == "float64":
        lines.append(f"It uses double, because {float32_obstacle(parts, _NEGLIGIBLE_ROUNDING)}.")
    return lines


def check_replaceable(path: Path, export_format: ExportFormat) -> None:
    """Refuse to overwrite anything but an empty file or an export of the same format."""
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):
        return
    if not export_format.is_replaceable(path):
        raise UsageError(f"{path} exists and is not an earlier export; give another name, or remove it")


def _format_of(target: str) -> ExportFormat:
    if target.endswith(os.sep):
        return SAVED_MODEL
    path = Path(target).expanduser()
    suffix = path.suffix.lower()
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    if os.path.isdir(path):
        return SAVED_MODEL
    raise UsageError(f"cannot tell a format from {target}; use {_listed(dict.fromkeys(_BY_SUFFIX.values()))}")


def _check_holds_graph(export_format: ExportFormat, network: GraphNetwork) -> None:
    possible = [KERAS_FILE, SAVED_MODEL] if network.model_config else [SAVED_MODEL]
    if export_format in possible:
        return
    if export_format is not KERAS_FILE:
        reason = "layers that only TensorFlow runs"
    elif network.memory_size:
        reason = "memory"
    else:
        reason = "code of your own, or integer weights"
    raise UsageError(f"{export_format.name} cannot hold this policy, whose model has {reason}; use {_listed(possible)}")


def _listed(formats: Iterable[ExportFormat]) -> str:
    return " or ".join(f"{export_format.name} ({export_format.example})" for export_format in formats)
