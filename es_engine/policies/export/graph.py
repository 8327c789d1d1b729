"""A policy's step on a batch, written once for every format that is a graph of tensor operations."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from es_engine.policies.export.parts import MEMORY, NEXT_MEMORY, Part, parts_of
from es_engine.policies.policy import Policy
from es_engine.policies.spaces import assembler

Tensors = dict[str, Any]
Signature = dict[str, tuple[tuple[int, ...], str]]  # the shape of one row, and the dtype, by name


class Operations(Protocol):
    """On tensors whose first axis is the batch. Where two are taken, the second may be a NumPy array."""

    def apply(self, name: str, *operands: Any) -> Any:
        """add, subtract, multiply, minimum, maximum, equal, round, tanh, sigmoid or relu."""

    def cast(self, x: Any, dtype: str) -> Any: ...

    def reshape(self, x: Any, shape: Sequence[int]) -> Any: ...

    def transpose(self, x: Any, axes: Sequence[int]) -> Any: ...

    def take(self, x: Any, columns: Any) -> Any: ...

    def join(self, rows: Sequence[Any]) -> Any: ...

    def argmax(self, x: Any) -> Any: ...

    def dense(self, x: Any, kernel: Any, bias: Any = None) -> Any: ...

    def convolve(self, x: Any, strides: Sequence[int], kernel: Any, bias: Any = None) -> Any: ...


def signatures(parts: Part) -> tuple[Signature, Signature]:
    """The inputs and the outputs."""
    inputs, outputs = (
        {leaf["name"]: (leaf["shape"], leaf["dtype"]) for leaf in parts[side]} for side in ("observations", "actions")
    )
    if parts["memory"]:
        inputs[MEMORY] = outputs[NEXT_MEMORY] = ((parts["memory"],), "float32")
    return inputs, outputs


def step(ops: Operations, parts: Part, given: Tensors, network: Callable[..., Any] | None = None) -> Tensors:
    """The outputs for these inputs. `network(x, memory) -> (outputs, memory)` stands in for the layers."""
    x = ops.join([_encode(ops, leaf, given[leaf["name"]]) for leaf in parts["observations"]])
    if parts["filter"]:
        mean, gain, clip = parts["filter"]
        x = _clip(ops, ops.apply("multiply", ops.apply("subtract", x, mean), gain), np.array([-clip]), np.array([clip]))
    x, memory = ops.cast(x, "float32"), given.get(MEMORY)
    x, memory = network(x, memory) if network else _layers(ops, parts["layers"], x, memory)
    actions = {leaf["name"]: _decode(ops, leaf, x) for leaf in parts["actions"]}
    return actions | ({NEXT_MEMORY: memory} if parts["memory"] else {})


def _encode(ops: Operations, leaf: Part, x: Any) -> Any:
    x = ops.cast(ops.reshape(x, [math.prod(leaf["shape"])]), "float64")
    if "categories" not in leaf:
        return x
    return ops.cast(ops.apply("equal", ops.take(x, leaf["entries"]), leaf["categories"].astype(np.float64)), "float64")


def _layers(ops: Operations, layers: list[Part], x: Any, memory: Any) -> tuple[Any, Any]:
    states: list[Any] = []
    used = 0
    for layer in layers:
        kind, units = layer["kind"], layer["outputs"]
        if layer["memory"]:
            before = [ops.take(memory, np.arange(k, k + units)) for k in range(used, used + layer["memory"], units)]
            after = (_gru if kind == "GRU" else _lstm)(ops, layer, x, *before)
            x, states, used = after[0], states + after, used + layer["memory"]
        elif kind == "Interleave":
            stack = ops.reshape(x, [layer["frames"], units // (layer["frames"] * layer["depth"]), layer["depth"]])
            x = ops.reshape(ops.transpose(stack, [0, 2, 1, 3]), [units])
        else:
            if kind == "Dense":
                x = ops.dense(x, *layer["arrays"])
            else:
                image = ops.convolve(ops.reshape(x, layer["image"]), layer["strides"], *layer["arrays"])
                x = ops.reshape(image, [units])
            x = x if layer["activation"] == "linear" else ops.apply(layer["activation"], x)
    return x, ops.join(states) if states else None


def _gates(ops: Operations, x: Any, count: int, units: int) -> list[Any]:
    return [ops.take(x, columns) for columns in np.arange(count * units).reshape(count, units)]


def _gru(ops: Operations, layer: Part, x: Any, state: Any) -> list[Any]:
    (kernel, recurrent, biases), units, apply = layer["arrays"], layer["outputs"], ops.apply
    fed = _gates(ops, ops.dense(x, kernel, biases[0]), 3, units)
    recalled = _gates(ops, ops.dense(state, recurrent, biases[1]), 3, units)
    update, reset = (apply("sigmoid", apply("add", fed[k], recalled[k])) for k in range(2))
    candidate = apply("tanh", apply("add", fed[2], apply("multiply", reset, recalled[2])))
    return [apply("add", apply("multiply", update, apply("subtract", state, candidate)), candidate)]


def _lstm(ops: Operations, layer: Part, x: Any, state: Any, cell: Any) -> list[Any]:
    (kernel, recurrent, bias), apply = layer["arrays"], ops.apply
    sums = apply("add", ops.dense(x, kernel, bias), ops.dense(state, recurrent))
    gates = zip(("sigmoid", "sigmoid", "tanh", "sigmoid"), _gates(ops, sums, 4, layer["outputs"]), strict=True)
    enter, forget, candidate, leave = (apply(*pair) for pair in gates)
    cell = apply("add", apply("multiply", forget, cell), apply("multiply", enter, candidate))
    return [apply("multiply", leave, apply("tanh", cell)), cell]


def _decode(ops: Operations, leaf: Part, outputs: Any) -> Any:
    x, squashed = ops.take(outputs, leaf["places"]), leaf["tanh"].astype(np.float32)
    if leaf["places"].ndim == 2:
        x = ops.argmax(x)
    elif squashed.any():
        x = ops.apply(
            "add", ops.apply("multiply", ops.apply("tanh", x), squashed), ops.apply("multiply", x, 1 - squashed)
        )
    x = ops.apply("add", ops.apply("multiply", ops.cast(x, "float64"), leaf["scale"]), leaf["offset"])
    x = _clip(ops, x, leaf["low"], leaf["high"])
    return ops.cast(ops.reshape(ops.apply("round", x) if leaf["whole"] else x, leaf["shape"]), leaf["dtype"])


def _clip(ops: Operations, x: Any, low: Any, high: Any) -> Any:
    return ops.apply("minimum", ops.apply("maximum", x, low), high)


class GraphPolicy:
    """A loaded graph with the methods of a policy. `run` takes and returns batches by name."""

    def __init__(self, policy: Policy, run: Callable[[Tensors], Tensors]) -> None:
        self._parts, self._space, self._run = parts_of(policy), policy.action_space, run
        self.reset()

    def reset(self) -> None:
        self._memory = np.zeros((1, self._parts["memory"]), np.float32)

    def act(self, observation: Any) -> Any:
        given = {MEMORY: self._memory} if self._memory.size else {}
        for leaf in self._parts["observations"]:
            value = observation
            for key in leaf["path"]:
                value = value[key]
            given[leaf["name"]] = np.asarray(value, leaf["dtype"])[None]
        outputs = {name: np.asarray(batch) for name, batch in self._run(given).items()}
        self._memory = outputs.get(NEXT_MEMORY, self._memory)
        return assembler(self._space, (outputs[leaf["name"]][0].copy for leaf in self._parts["actions"]))()
