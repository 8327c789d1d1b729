"""The export as one C99 file: the template policy.c.in, with the policy's constants and the calls of its layers."""

import math
import re
import string
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.errors import UsageError, unknown
from es_engine.policies.export.parts import FilterPart, LayerPart, LeafTensor, PolicyParts
from es_engine.policies.policy import Policy
from es_engine.policies.spaces import Leaf
from es_native.activations import ACTIVATIONS, TANH_LIMIT, TANH_P, TANH_Q
from es_native.layers import GRU, LSTM, Convolution, Dense, Interleave

_TEMPLATE = Path(__file__).with_name("policy.c.in")
_BEGINNING = b"/* A policy trained with es-engine."
_C_TYPES = {"float32": "float", "float64": "double", "int64": "long"}
_MOST_WEIGHTS = 5_000_000  # each takes 16 bytes of text, and far more of a compiler's memory
_LITERALS_IN_A_LINE = 6
_LONGEST_DESCRIPTION = 200  # characters
_INDENT = "    "


def write(policy: Policy, parts: PolicyParts, path: Path) -> None:
    weights = [array for part in parts.layers for array in part.arrays]
    count = sum(array.size for array in weights)
    if count > _MOST_WEIGHTS:
        raise UsageError(f"a C file holds up to {_MOST_WEIGHTS:,} weights, and this policy has {count:,}; use ONNX")

    fields = _StepCode(parts).fields() | _number_fields(parts) | {"weight_bytes": f"{4 * count:,}"}
    code = string.Template(_TEMPLATE.read_text(encoding="ascii")).safe_substitute(fields)
    code = with_prefix(_without_unused_functions(code), path)
    code = code.replace("$layout", _layout(policy, parts))  # last, because it holds the user's text
    path.write_text(code, encoding="ascii")


def is_replaceable(path: Path) -> bool:
    """Whether `path` is an earlier export."""
    return path.is_file() and path.read_bytes().startswith(_BEGINNING)


def describe(parts: PolicyParts, path: Path) -> list[str]:
    real = _C_TYPES[parts.precision]
    observation = f"const {real} observation[{_size([part.tensor for part in parts.observations])}]"
    action = f"{real} action[{_size([part.tensor for part in parts.actions])}]"
    return [
        with_prefix("  void policy_reset(policy_state *state);", path),
        with_prefix(f"  int policy_act(policy_state *state, {observation}, {action});", path),
    ]


def with_prefix(code: str, path: Path) -> str:
    """Begin each name of the policy with the file's name, so that one program can hold several policies."""
    prefix = "_".join(re.findall("[a-z0-9]+", path.stem.lower())) or "policy"
    if prefix[0].isdigit():
        prefix = f"policy_{prefix}"
    return re.sub(r"\bpolicy_", f"{prefix}_", code).replace("POLICY_", f"{prefix.upper()}_")


class _StepCode:
    """The statements of `policy_act`, and the constants that they use.

    The layers write to the buffers `a` and `b` in turn. A recurrent layer leaves its output in the memory.
    """

    def __init__(self, parts: PolicyParts) -> None:
        self._parts = parts
        self._constants: list[str] = []
        self._steps: list[str] = []
        self._buffer_sizes = {"a": 1, "b": 1}
        self._buffer = "b"  # the one that was written last
        self._memory_used = 0

    def fields(self) -> dict[str, Any]:
        """The template's fields for the step."""
        filter_statement = self._filter(self._parts.filter)
        x = self._read_observation()
        for index, part in enumerate(self._parts.layers):
            self._steps += ["", f"/* {_comment_text(str(part.layer))} */"]
            x = self._layer(part, f"layer_{index}", x)
        decode = f"action[k] = policy_decode(&policy_decodings[k], {x});"
        self._steps += ["", f"for (long k = 0; k < POLICY_ACTION_SIZE; k++) {decode}"]

        memory_size = max(1, self._parts.memory_size)  # C has no empty array
        return {
            "filter": filter_statement,
            "constants": "\n\n".join(self._constants),
            "steps": textwrap.indent("\n".join(self._steps), _INDENT),
            "memory_size": memory_size,
            "a_size": self._buffer_sizes["a"],
            "b_size": self._buffer_sizes["b"],
            "state_bytes": f"{4 * (memory_size + sum(self._buffer_sizes.values())):,}",
        }

    def _filter(self, part: FilterPart | None) -> str:
        if part is None:
            return "(void)k; /* this policy has no filter */"
        difference = f"x - {self._constant('filter_mean', part.mean)}[k]"
        if part.mean_rest is not None:
            difference += f" - {self._constant('filter_mean_rest', part.mean_rest)}[k]"
        return f"x = ({difference}) * {self._constant('filter_gain', part.gain)}[k];"

    def _read_observation(self) -> str:
        x = self._next_buffer(sum(part.inputs for part in self._parts.observations))
        first_value = 0
        first_input = 0
        for part in self._parts.observations:
            values = f"observation + {first_value}"
            inputs = f"{first_input}, {part.inputs}, {x}"
            count = _size([part.tensor])
            if part.one_hot is None:
                is_bad = f"!policy_read_box({values}, {inputs})"
            else:
                name = part.tensor.name
                entries = self._constant(f"{name}_entries", part.one_hot.entries.astype(np.int64))
                categories = self._constant(f"{name}_categories", part.one_hot.categories.astype(self._parts.precision))
                is_bad = f"policy_read_one_hot({values}, {entries}, {categories}, {inputs}) != {count}"
            self._steps += [f"if ({is_bad}) {{", f"{_INDENT}return POLICY_BAD_OBSERVATION;", "}"]
            first_value += count
            first_input += part.inputs
        return x

    def _layer(self, part: LayerPart, name: str, x: str) -> str:
        """Add the statements of a layer that reads `x`. Returns where its output is."""
        layer = part.layer
        weights = ", ".join(self._constant(f"{name}_{role}", array) for role, array in part.named_arrays.items())
        if isinstance(layer, GRU | LSTM):
            function = "policy_gru" if isinstance(layer, GRU) else "policy_lstm"
            sums = self._next_buffer(part.named_arrays["bias"].size)  # one for each bias
            hidden = f"state->memory + {self._memory_used}"
            self._memory_used += part.memory_size
            self._steps.append(f"{function}({x}, {layer.inputs}, {weights}, {layer.outputs}, {sums}, {hidden});")
            return hidden

        y = self._next_buffer(layer.outputs)
        if isinstance(layer, Interleave):
            pixels = layer.outputs // (layer.frames * layer.depth)
            self._steps.append(f"policy_interleave({x}, {layer.frames}, {pixels}, {layer.depth}, {y});")
            return y
        if isinstance(layer, Convolution):
            self._steps += _convolution_loop(layer, x, weights, y)
        else:
            assert isinstance(layer, Dense)
            self._steps.append(f"policy_dense({x}, {layer.inputs}, {weights}, {layer.outputs}, {y});")
        if layer.activation not in ACTIVATIONS:  # the name may come from a damaged file
            raise unknown("activation", layer.activation, ACTIVATIONS)
        if layer.activation != "linear":
            self._steps.append(
                f"for (long k = 0; k < {layer.outputs}; k++) {y}[k] = policy_{layer.activation}({y}[k]);"
            )
        return y

    def _next_buffer(self, size: int) -> str:
        self._buffer = "a" if self._buffer == "b" else "b"
        self._buffer_sizes[self._buffer] = max(size, self._buffer_sizes[self._buffer])
        return f"state->{self._buffer}"

    def _constant(self, name: str, array: Array) -> str:
        """Define a flat array, and return its name in C."""
        if not np.isfinite(array).all():
            raise UsageError(f"a C file cannot hold this policy, whose {name} holds NaN or an infinity")
        literals = [f"{_literal(number)}," for number in array.ravel()]
        lines = [f"static const {_C_TYPES[array.dtype.name]} policy_{name}[{array.size}] = {{"]
        for first in range(0, array.size, _LITERALS_IN_A_LINE):
            lines.append(_INDENT + " ".join(literals[first : first + _LITERALS_IN_A_LINE]))
        self._constants.append("\n".join([*lines, "};"]))
        return f"policy_{name}"


def _convolution_loop(layer: Convolution, x: str, weights: str, y: str) -> list[str]:
    _, width, channels = layer.image
    rows, columns, filters = layer.result
    down, across = layer.strides
    corner = f"{x} + row * {down * width * channels} + column * {across * channels}"
    window = f"{width * channels}, {layer.window[0]}, {layer.window[1] * channels}"
    return [
        f"for (long row = 0; row < {rows}; row++) {{",
        f"    for (long column = 0; column < {columns}; column++) {{",
        f"        policy_convolve({corner}, {window},",
        f"            {weights}, {filters}, {y} + (row * {columns} + column) * {filters});",
        "    }",
        "}",
    ]


def _number_fields(parts: PolicyParts) -> dict[str, Any]:
    """The template's fields that are sizes and numbers."""
    real = np.dtype(parts.precision).type
    limits = np.finfo(real)
    decodings = []
    for part in parts.actions:
        for k, options in enumerate(part.options):
            integers = [part.output_indices[k].min(), options, int(part.tanh[k]), int(part.is_rounded)]
            numbers = [*integers, part.offset[k], part.scale[k], part.low[k], part.high[k]]
            decodings.append(f"{_INDENT}{{{', '.join(map(_literal, numbers))}}},")
    return {
        "real": _C_TYPES[parts.precision],
        "observation_size": _size([part.tensor for part in parts.observations]),
        "action_size": len(decodings),
        "decodings": "\n".join(decodings),
        "clip": _literal(real(np.finfo(np.float32).max if parts.filter is None else parts.filter.clip)),
        "largest": _literal(limits.max),
        "no_fraction": _literal(real(2**limits.nmant)),
        "tanh_limit": _literal(np.float32(TANH_LIMIT)),
        "tanh_p": _polynomial(TANH_P),
        "tanh_q": _polynomial(TANH_Q),
    }


def _polynomial(coefficients: Sequence[float]) -> str:
    """In the variable `s`, by Horner's rule."""
    first, second, *others = (_literal(np.float32(coefficient)) for coefficient in coefficients)
    expression = f"{first} * s + {second}"
    for coefficient in others:
        expression = f"({expression}) * s + {coefficient}"
    return expression


def _literal(number: Any) -> str:
    """Text that a compiler reads back as exactly this number. C++ before 2017 has no hexadecimal floats."""
    if isinstance(number, np.float32):
        return f"{float(number):#.9g}f"
    if isinstance(number, float):
        return repr(float(number))
    return str(number)


def _without_unused_functions(code: str) -> str:
    """Compilers warn of a static function that is never called. The template defines each before its callers."""
    kept: list[str] = []
    for paragraph in reversed(code.split("\n\n")):
        function = re.search(r"^static \w+ (\w+\()", paragraph, re.MULTILINE)
        if function is None or any(function[1] in later for later in kept):
            kept.append(paragraph)
    return "\n\n".join(reversed(kept))


def _layout(policy: Policy, parts: PolicyParts) -> str:
    """The lines of the first comment that say where each array of the observation and the action is."""
    architecture = policy.architecture
    lines = _leaf_lines("observation", [part.tensor for part in parts.observations], architecture.observations.leaves)
    lines += _leaf_lines("action", [part.tensor for part in parts.actions], architecture.actions.leaves)
    return "\n".join(f" *     {line}" for line in lines)


def _leaf_lines(role: str, tensors: Sequence[LeafTensor], leaves: Sequence[Leaf]) -> list[str]:
    lines = []
    first = 0
    for tensor, leaf in zip(tensors, leaves, strict=True):
        size = _size([tensor])
        if size:
            indices = f"{first}..{first + size - 1}" if size > 1 else first
            space = " ".join(str(leaf.space).split())
            lines.append(f"{role}[{indices}] is {_comment_text(tensor.label)}: {_comment_text(space)}")
        first += size
    return lines


def _comment_text(text: str) -> str:
    """The text in ASCII, without what could end a comment, begin one, form a trigraph or join two lines."""
    if len(text) > _LONGEST_DESCRIPTION:
        text = text[:_LONGEST_DESCRIPTION] + "..."
    text = text.encode("ascii", "backslashreplace").decode()
    return re.sub(r"[^ -~]|[*?]|\\ *$", lambda match: f"\\x{ord(match[0][0]):02x}", text)


def _size(tensors: Sequence[LeafTensor]) -> int:
    return sum(math.prod(tensor.shape) for tensor in tensors)
