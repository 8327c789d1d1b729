"""A network that TensorFlow runs, as a graph of pure arithmetic. It needs none of its author's code."""

import functools
import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_engine.errors import UsageError
from es_engine.policies.keras.runtime import tensorflow
from es_engine.policies.networks import ExternalForward, Floats, Network

FEEDS = ("weights", "inputs", "memory")  # the graph's placeholders, each a float32 vector
_STATEFUL_BUT_PURE = {"While", "If", "Case", "StatefulPartitionedCall", "Assert", "CheckNumerics"}
# Words in the names of operations that reach outside the graph, though not all are stateful.
_OUTWARD = ("PyFunc", "Debug", "ImmutableConst", "XlaCallModule", "Dataset", "Print", "Abort", "Proto")


@dataclass(frozen=True, eq=False)
class TracedNetwork(Network):
    graph: NDArray[np.uint8]  # a serialised GraphDef
    fetches: tuple[str, str]  # the names of the outputs and of the next memory
    memory: int
    reason: str
    model: str | None  # Keras's own description as JSON, if it can rebuild the model from that alone
    shapes: tuple[Any, ...]  # of the arrays in the complete weights
    feeding: tuple[Any, ...]  # for each input of the model: its start and stop among the inputs, its shape and dtype

    @property
    def fallback_reason(self) -> str:
        return self.reason

    def external_forward(self) -> ExternalForward:
        return _TracedForward(self)

    def apply(self, *feeds: Any) -> Any:
        """Within a TensorFlow function: the outputs and the next memory, from a tensor for each of `FEEDS`."""
        tf = tensorflow()
        from tensorflow.python.eager import context

        definition = tf.compat.v1.GraphDef.FromString(self.graph.tobytes())
        if operation := impure_operation(definition):
            raise UsageError(f"this policy's graph holds the operation {operation}, which is not plain arithmetic")
        _rename_functions(definition, f"_{hashlib.sha256(self.graph.tobytes()).hexdigest()[:16]}")
        context.ensure_initialized()
        for function in definition.library.function:  # an import leaves them unknown to the runtime
            context.context().add_function_def(function)
        present = {node.name for node in definition.node}
        fed = {f"{name}:0": feed for name, feed in zip(FEEDS, feeds, strict=True) if name in present}
        return tf.graph_util.import_graph_def(definition, fed, list(self.fetches))

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "function"}

    @functools.cached_property
    def function(self) -> Any:
        tf = tensorflow()
        vectors = [tf.TensorSpec([None], tf.float32)] * len(FEEDS)
        return tf.function(lambda *feeds: self.apply(*feeds), autograph=False).get_concrete_function(*vectors)


class _TracedForward(ExternalForward):
    def __init__(self, network: TracedNetwork) -> None:
        self._function, self._tensor = network.function, tensorflow().constant
        self._blank = self.memory = self._tensor(np.zeros(network.memory, np.float32))

    def load(self, complete: Floats) -> None:
        self._weights = self._tensor(complete)

    def reset_memory(self) -> None:
        self.memory = self._blank

    def __call__(self, inputs: Floats) -> Floats:
        outputs, self.memory = self._function(self._weights, self._tensor(inputs), self.memory)
        return np.asarray(outputs)


def _nodes(definition: Any) -> list[Any]:
    return [*definition.node, *(node for function in definition.library.function for node in function.node_def)]


def _rename_functions(definition: Any, suffix: str) -> None:
    """A process has one name space for the bodies of loops and branches, and drops a name with its first owner."""
    names = {function.signature.name for function in definition.library.function}
    for node in _nodes(definition):
        node.op += suffix * (node.op in names)
        for value in node.attr.values():
            for reference in [value.func] if value.HasField("func") else value.list.func:
                reference.name += suffix * (reference.name in names)
    for function in definition.library.function:
        function.signature.name += suffix
    del definition.library.gradient[:]


def impure_operation(definition: Any) -> str | None:
    """The first operation of a GraphDef that could reach Python, files, the network or a random generator."""
    from tensorflow.python.framework import op_def_registry

    text = tensorflow().string.as_datatype_enum
    functions = definition.library.function
    for node in _nodes(definition):
        known = op_def_registry.get(node.op)
        if known is None:
            if node.op not in (function.signature.name for function in functions):
                return str(node.op)
        elif (
            (known.is_stateful and node.op not in _STATEFUL_BUT_PURE)
            or any(word in node.op for word in _OUTWARD)
            or any(argument.type == text for argument in known.input_arg)  # such as the name of a file
        ):
            return str(node.op)
    return None
