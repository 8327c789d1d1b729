"""Every use of a private or undocumented name of Keras and TensorFlow, each with its reason.

A minor release of either library may change these names, so setup.cfg has an upper bound on both. Before you raise a
bound, run tests/policies/test_keras.py and tests/experiments/test_export.py with the new version.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from es_engine.tensorflow_loader import keras


@dataclass(frozen=True)
class OperationCall:
    """One call in a functional model: the layer or operation, what it was given, and the tensors that it made."""

    operation: Any
    arguments: list[Any]
    outputs: list[Any]


def all_layers(model: Any) -> list[Any]:
    """The model itself and every layer inside it, at any depth.

    The public `Model.layers` has one level only, and a layer that holds other layers has no public list of them.
    """
    return list(model._flatten_layers())


def operation_calls(model: Any) -> list[OperationCall]:
    """The calls that make up a functional model, from its inputs to its outputs.

    A layer's public `input` and `output` are those of its first call, which may have been in another model.
    """
    nodes_by_depth = model._nodes_by_depth  # the outputs have depth 0
    calls = []
    for depth in sorted(nodes_by_depth, reverse=True):
        for node in nodes_by_depth[depth]:
            if not node.is_input:
                calls.append(OperationCall(node.operation, _arguments(node), list(node.outputs)))
    return calls


def _arguments(node: Any) -> list[Any]:
    """The arguments of a call as a flat list, without `training` and without those that are None."""
    keywords = [value for name, value in node.arguments.kwargs.items() if name != "training"]
    values = keras().tree.flatten([node.arguments.args, keywords])
    return [value for value in values if value is not None]


@contextlib.contextmanager
def time_loops_replaced(layers: Sequence[Any], replacement: Callable[..., Any]) -> Iterator[None]:
    """Within the block, each of these RNN layers calls `replacement` in place of its loop over the time steps.

    The call is `replacement(layer, own_loop, sequences, initial_state, mask, training)`. The public way to give a layer
    its state is the argument `initial_state`, but only the user's own `call` can pass that. So this replaces the
    undocumented method `RNN.inner_loop`.
    """
    for layer in layers:
        vars(layer)["inner_loop"] = _bound(replacement, layer)  # `setattr` would go through Keras's own tracking
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["inner_loop"]


def _bound(replacement: Callable[..., Any], layer: Any) -> Callable[..., Any]:
    own_loop = layer.inner_loop

    def inner_loop(sequences: Any, initial_state: Any, mask: Any, training: bool = False) -> Any:
        return replacement(layer, own_loop, sequences, initial_state, mask, training)

    return inner_loop


def refresh_normalization_layers(model: Any) -> None:
    """Call this after assigning a model's variables.

    A Normalization layer computes with copies of its variables, and only the undocumented `finalize_state` renews
    them. The public `set_weights` does not.
    """
    for layer in all_layers(model):
        if isinstance(layer, keras().layers.Normalization):
            layer.finalize_state()


def captured_tensors(function: Any) -> list[tuple[Any, Any]]:
    """Each tensor that a concrete function took from outside, with the placeholder that stands for it in the graph.

    The public `captured_inputs` has the tensors only, so this reads the undocumented `FuncGraph.captures`.
    """
    return list(function.graph.captures)


def register_functions(graph_def: Any) -> None:
    """Make the functions of a GraphDef, such as the bodies of its loops, known to TensorFlow's runtime.

    The public `import_graph_def` adds them only to the graph that is being built, and the runtime then fails to find
    them.
    """
    from tensorflow.python.eager import context

    for function in graph_def.library.function:
        context.context().add_function_def(function)
