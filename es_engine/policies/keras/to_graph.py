"""Tracing any Keras model into a TensorFlow graph: one pure function of its weights, its inputs and its memory."""

import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from es_engine.policies.keras.calling import call_model
from es_engine.policies.keras.feeds import Feed
from es_engine.policies.keras.graph_network import PLACEHOLDERS, GraphNetwork
from es_engine.policies.keras.internals import all_layers, captured_tensors, time_loops_replaced
from es_engine.policies.keras.safety import check_traced_graph, model_from_config
from es_engine.policies.keras.weights import float_variables, is_float
from es_engine.policies.networks import Floats
from es_engine.policies.spaces import Space
from es_engine.tensorflow_loader import keras, tensorflow


def trace(
    name: str, model: Any, feeds: Sequence[Feed], action_space: Space, fixed: Floats, reason: str
) -> tuple[GraphNetwork, int]:
    """The network for a model, and the number of its outputs. See `GraphNetwork` for `fixed` and `reason`."""
    function = _step_function(model, feeds, action_space, weight_count=len(fixed))
    graph_def = _pruned_graph(function)
    check_traced_graph(name, graph_def, PLACEHOLDERS)

    outputs, next_memory = function.outputs
    memory_size = next_memory.shape[0]
    # A model that is rebuilt from its config and its float weights would lack the memory and any integer weights.
    can_be_rebuilt = memory_size == 0 and not _has_integer_weights(model)
    network = GraphNetwork(
        name,
        layers=(),
        fixed=fixed,
        graph=np.frombuffer(graph_def.SerializeToString(deterministic=True), np.uint8),
        result_names=(outputs.name, next_memory.name),
        memory_size=memory_size,
        reason=reason,
        model_config=_model_config(model) if can_be_rebuilt else None,
        weight_shapes=tuple(tuple(variable.shape) for variable in float_variables(model)),
        feeds=tuple(feeds),
    )
    return network, outputs.shape[0]


def _step_function(model: Any, feeds: Sequence[Feed], action_space: Space, weight_count: int) -> Any:
    """The concrete function `(weights, inputs, memory) -> (outputs, next memory)`, all of them flat vectors."""
    tf = tensorflow()
    variables = float_variables(model)
    variable_ids = {id(variable) for variable in variables}
    constants = [(other, np.asarray(other)) for other in model.variables if id(other) not in variable_ids]
    recurrent_layers = [layer for layer in all_layers(model) if isinstance(layer, keras().layers.RNN)]

    def step(weights: Any, inputs: Any, memory: Any) -> tuple[Any, Any]:
        values = _variable_values(variables, weights)
        states = _RecurrentStates(memory)
        with keras().StatelessScope(values + constants), time_loops_replaced(recurrent_layers, states.advance):
            outputs = call_model(model, inputs[None], feeds, action_space)
        return tf.reshape(outputs, [-1]), states.next_memory()

    input_count = max(feed.stop for feed in feeds)
    sizes = (weight_count, input_count, None)  # only the trace shows the size of the memory
    specs = [tf.TensorSpec([size], tf.float32, name) for size, name in zip(sizes, PLACEHOLDERS, strict=True)]
    return tf.function(step, autograph=False).get_concrete_function(*specs)


def _variable_values(variables: list[Any], weights: Any) -> list[tuple[Any, Any]]:
    """Each variable, paired with its part of the flat tensor `weights`."""
    tf = tensorflow()
    pieces = tf.split(weights, [math.prod(variable.shape) for variable in variables])
    pairs = []
    for variable, piece in zip(variables, pieces, strict=True):
        value = tf.cast(tf.reshape(piece, tuple(variable.shape)), variable.dtype)
        pairs.append((variable, value))
    return pairs


class _RecurrentStates:
    """Carries the states of a model's RNN layers from one step of an episode to the next, during a trace.

    The memory is one flat vector. It holds the states in the order in which the model calls its layers.
    """

    def __init__(self, memory: Any) -> None:
        self._memory = memory
        self._used = 0  # numbers of the memory
        self._next_states: list[Any] = []

    def advance(
        self, layer: Any, own_loop: Callable[..., Any], sequences: Any, initial_state: Any, mask: Any, training: bool
    ) -> Any:
        """Run the layer for one time step, from its state in the memory. See `time_loops_replaced`."""
        if sequences.shape[1] != 1:  # a sequence within one observation needs no memory
            return own_loop(sequences, initial_state, mask, training)

        tf = tensorflow()
        tree = keras().tree
        states = [self._read_state(like=zeros) for zeros in tree.flatten(initial_state)]
        output, next_states = layer.cell(sequences[:, 0], tree.pack_sequence_as(initial_state, states))
        for state in tree.flatten(next_states):
            self._next_states.append(tf.cast(tf.reshape(state, [-1]), tf.float32))

        if not tree.is_nested(next_states):
            next_states = [next_states]
        output_sequence = output[:, None]
        return output, output_sequence, next_states

    def next_memory(self) -> Any:
        tf = tensorflow()
        return tf.concat([tf.zeros(0), *self._next_states], 0)  # the empty vector serves a model without states

    def _read_state(self, like: Any) -> Any:
        tf = tensorflow()
        shape = like.shape[1:]
        start = self._used
        self._used += math.prod(shape)
        return tf.cast(tf.reshape(self._memory[start : self._used], (1, *shape)), like.dtype)


def _pruned_graph(function: Any) -> Any:
    """A GraphDef of only what the function's results depend on, with its captured tensors as constants."""
    tf = tensorflow()
    needed = _needed_operations(function)
    whole = function.graph.as_graph_def()
    nodes = {node.name: node for node in whole.node if node.name in needed}
    # TensorFlow embeds a small constant by itself. It captures a large one, such as a Normalization layer's mean.
    for tensor, placeholder in captured_tensors(function):
        name = placeholder.op.name
        is_variable = tensor.dtype == tf.resource
        if name in nodes and not is_variable:
            nodes[name] = _constant_node(name, tensor)
    return tf.compat.v1.GraphDef(node=nodes.values(), library=whole.library, versions=whole.versions)


def _needed_operations(function: Any) -> set[str]:
    """The names of the operations that the function's results depend on."""
    needed: set[str] = set()
    to_visit = [result.op for result in function.outputs]
    while to_visit:
        operation = to_visit.pop()
        if operation.name not in needed:
            needed.add(operation.name)
            to_visit.extend(tensor.op for tensor in operation.inputs)
            to_visit.extend(operation.control_inputs)
    return needed


def _constant_node(name: str, tensor: Any) -> Any:
    tf = tensorflow()
    node = tf.compat.v1.NodeDef(name=name, op="Const")
    node.attr["dtype"].type = tensor.dtype.as_datatype_enum
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(tensor.numpy()))
    return node


def _has_integer_weights(model: Any) -> bool:
    """Whether the model has an array of integers, as a quantised model has. A scalar is only a counter."""
    return any(not is_float(variable) and len(variable.shape) > 0 for variable in model.weights)


def _model_config(model: Any) -> str | None:
    """Keras's config of the model as JSON, or None if the model cannot be rebuilt safely from it."""
    try:
        config = keras().saving.serialize_keras_object(model)
        config.pop("compile_config", None)
        config_json = json.dumps(config)
        model_from_config(config_json)
    except Exception:  # the `get_config` of a user's layer may raise anything
        return None
    return config_json
