"""Running a network that is stored as a TensorFlow graph. `to_graph` makes such a graph."""

import functools
import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_engine.policies.keras.feeds import Feed
from es_engine.policies.keras.internals import register_functions
from es_engine.policies.keras.safety import all_nodes, parse_graph
from es_engine.policies.networks import ExternalForward, Floats, Network
from es_engine.tensorflow_loader import tensorflow

PLACEHOLDERS = ("weights", "inputs", "memory")  # the names of a stored graph's inputs; each is a float32 vector
_HASH_DIGITS = 16


@dataclass(frozen=True, eq=False)
class GraphNetwork(Network):
    """A network without layers, which TensorFlow runs. It needs none of the code of the model that it came from.

    Its graph computes the outputs and the next memory from the complete weights, the inputs and the memory.
    """

    graph: NDArray[np.uint8]  # a serialised GraphDef
    result_names: tuple[str, str]  # the tensors of the graph that hold the outputs and the next memory
    memory_size: int
    reason: str  # why the kernels cannot run the model

    # An export to a Keras file rebuilds the model from these three.
    model_config: str | None  # Keras's config as JSON, or None if the model cannot be rebuilt from a config
    weight_shapes: tuple[Any, ...]  # of the arrays in the complete weights
    feeds: tuple[Feed, ...]

    @property
    def fallback_reason(self) -> str:
        return self.reason

    def external_forward(self) -> ExternalForward:
        return _GraphForward(self)

    def apply(self, weights: Any, inputs: Any, memory: Any) -> Any:
        """Add the graph to the `tf.function` that is being traced. Return the outputs and the next memory."""
        serialised = self.graph.tobytes()
        graph_def = parse_graph(serialised)
        _rename_functions(graph_def, suffix="_" + hashlib.sha256(serialised).hexdigest()[:_HASH_DIGITS])
        register_functions(graph_def)

        node_names = {node.name for node in graph_def.node}
        input_map = {}
        for name, tensor in zip(PLACEHOLDERS, (weights, inputs, memory), strict=True):
            if name in node_names:  # a graph has no placeholder that its results do not depend on
                input_map[f"{name}:0"] = tensor
        return tensorflow().graph_util.import_graph_def(graph_def, input_map, list(self.result_names))

    @functools.cached_property
    def function(self) -> Any:
        """`apply` as a concrete TensorFlow function, which all lanes share."""
        tf = tensorflow()
        vector = tf.TensorSpec([None], tf.float32)
        # A lambda, because TensorFlow holds a bound method by a weak reference to its object.
        function = tf.function(lambda *tensors: self.apply(*tensors), autograph=False)
        return function.get_concrete_function(vector, vector, vector)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out the cached function, which belongs to this process."""
        return {key: value for key, value in vars(self).items() if key != "function"}


class _GraphForward(ExternalForward):
    """The forward pass of a `GraphNetwork` for one lane. It keeps the weights and the memory as tensors."""

    def __init__(self, network: GraphNetwork) -> None:
        self._function = network.function
        self._to_tensor = tensorflow().constant
        self._clear_memory = self._to_tensor(np.zeros(network.memory_size, np.float32))
        self.memory = self._clear_memory

    def load(self, complete: Floats) -> None:
        self._weights = self._to_tensor(complete)

    def reset_memory(self) -> None:
        self.memory = self._clear_memory

    def __call__(self, inputs: Floats) -> Floats:
        outputs, self.memory = self._function(self._weights, self._to_tensor(inputs), self.memory)
        return np.asarray(outputs)


def _rename_functions(graph_def: Any, suffix: str) -> None:
    """Add a suffix to the name of each function of the graph, such as the body of a loop.

    All functions in a process share one name space. When the trace that first defined a name is garbage-collected,
    TensorFlow removes that name, even if this graph still needs it.
    """
    names = {function.signature.name for function in graph_def.library.function}
    for node in all_nodes(graph_def):
        if node.op in names:
            node.op += suffix
        for reference in _function_references(node):
            if reference.name in names:
                reference.name += suffix
    for function in graph_def.library.function:
        function.signature.name += suffix
    del graph_def.library.gradient[:]  # these entries have the old names, and a policy needs no gradients


def _function_references(node: Any) -> list[Any]:
    references = []
    for attribute in node.attr.values():
        if attribute.HasField("func"):
            references.append(attribute.func)
        else:
            references.extend(attribute.list.func)
    return references
