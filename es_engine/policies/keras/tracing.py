"""From any Keras model to one function of its weights, its inputs and its memory."""

import contextlib
import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from es_engine.errors import UsageError
from es_engine.policies.keras.runtime import keras, tensorflow
from es_engine.policies.keras.traced import FEEDS, TracedNetwork, impure_operation
from es_engine.policies.networks import Floats
from es_engine.policies.spaces import Space

Feed = tuple[int, int, tuple[int, ...], str]  # see `TracedNetwork.feeding`
_FOREIGN = ("__lambda__", "Lambda", "TFSMLayer", "TorchModuleWrapper")  # Keras's own, but they hold others' code
_ARITHMETIC = ("keras.activations", "keras.ops", "keras.ops.nn", "keras.ops.numpy")


def float_variables(model: Any) -> list[Any]:
    """Those that make up the complete weights, in their order. Any others are constants of the graph."""
    return [variable for variable in model.weights if "float" in variable.dtype]


def call_model(model: Any, inputs: Any, feeding: Sequence[Feed], actions: Space) -> Any:
    """The model's outputs side by side, for rows of inputs."""
    ops, tree = keras().ops, keras().tree
    given = [ops.cast(ops.reshape(inputs[:, start:stop], (-1, *shape)), dtype) for start, stop, shape, dtype in feeding]
    structure = getattr(model, "input", None) if len(given) > 1 or is_functional(model) else None
    outputs = model(given[0] if structure is None else tree.pack_sequence_as(structure, given), training=False)
    outputs = _ordered(outputs, actions)
    rows = [ops.reshape(ops.cast(each, "float32"), (-1, math.prod(each.shape[1:]))) for each in outputs]
    return ops.concatenate(rows, axis=1) if len(rows) > 1 else rows[0]


def _ordered(outputs: Any, space: Space) -> list[Any]:
    """In the order of the space, where they are nested as it is. Keras alone would sort a dict's keys."""
    if isinstance(space, spaces.Dict) and isinstance(outputs, dict) and set(outputs) == set(space.spaces):
        return [tensor for key, child in space.spaces.items() for tensor in _ordered(outputs[key], child)]
    if isinstance(space, spaces.Tuple) and isinstance(outputs, list | tuple) and len(outputs) == len(space):
        return [tensor for pair in zip(outputs, space.spaces, strict=True) for tensor in _ordered(*pair)]
    return list(keras().tree.flatten(outputs))


def is_functional(model: Any) -> bool:
    """Whether the model is a graph of layers, and has no `call` of its author's."""
    return bool(type(model).call.__qualname__ == "Functional.call")


def trace(
    name: str, model: Any, feeding: Sequence[Feed], actions: Space, fixed: Floats, reason: str
) -> tuple[TracedNetwork, int]:
    """The network, and the number of its outputs."""
    tf, variables = tensorflow(), float_variables(model)
    shapes = [tuple(variable.shape) for variable in variables]
    constants = [(each, np.asarray(each)) for each in model.variables if not any(each is own for own in variables)]

    def step(weights: Any, inputs: Any, memory: Any) -> tuple[Any, Any]:
        pieces = tf.split(weights, [math.prod(shape) for shape in shapes])
        values = [tf.cast(tf.reshape(*pair), v.dtype) for v, *pair in zip(variables, pieces, shapes, strict=True)]
        with keras().StatelessScope([*zip(variables, values, strict=True), *constants]), _stepped(model, memory) as new:
            outputs = call_model(model, inputs[None], feeding, actions)
        return tf.reshape(outputs, [-1]), tf.concat([tf.zeros(0), *new], 0)

    sizes = (len(fixed), max(stop for _, stop, _, _ in feeding), None)
    vectors = [tf.TensorSpec([size], tf.float32, feed) for size, feed in zip(sizes, FEEDS, strict=True)]
    function = tf.function(step, autograph=False).get_concrete_function(*vectors)
    outputs, memory = function.outputs
    definition = _definition(function)
    foreign = any(node.op == "Placeholder" and node.name not in FEEDS for node in definition.node)
    if operation := impure_operation(definition) or ("a variable from outside the model" if foreign else None):
        raise UsageError(
            f"policy {name} uses {operation}, so its outputs do not follow from its weights and inputs alone; make it "
            "of Keras weights and TensorFlow arithmetic, without py_function, random numbers or text"
        )
    graph = np.frombuffer(definition.SerializeToString(deterministic=True), np.uint8)
    quantised = any("float" not in each.dtype and len(each.shape) for each in model.weights)  # as graph constants
    description = None if memory.shape[0] or quantised else _description(model)
    details = (memory.shape[0], reason, description, tuple(shapes), tuple(feeding))
    return TracedNetwork(name, (), graph, (outputs.name, memory.name), *details, fixed=fixed), outputs.shape[0]


def _definition(function: Any) -> Any:
    """The GraphDef of what a function's outputs depend on, with the constants that it captured written in."""
    tf, needed, waiting = tensorflow(), set(), [output.op for output in function.outputs]
    while waiting:
        if (operation := waiting.pop()).name not in needed:
            needed.add(operation.name)
            waiting += [*(tensor.op for tensor in operation.inputs), *operation.control_inputs]
    whole = function.graph.as_graph_def()
    nodes = {node.name: node for node in whole.node if node.name in needed}
    for tensor, placeholder in function.graph.captures:  # only large ones, such as a Normalization layer's
        if (name := placeholder.op.name) in nodes and tensor.dtype != tf.resource:
            nodes[name] = tf.compat.v1.NodeDef(name=name, op="Const")
            nodes[name].attr["dtype"].type = tensor.dtype.as_datatype_enum
            nodes[name].attr["value"].tensor.CopyFrom(tf.make_tensor_proto(tensor.numpy()))
    return tf.compat.v1.GraphDef(node=nodes.values(), library=whole.library, versions=whole.versions)


@contextlib.contextmanager
def _stepped(model: Any, memory: Any) -> Iterator[list[Any]]:
    """Within the block, a recurrent layer that is given one time step goes on from `memory`. Yields the new states."""
    tf, tree = tensorflow(), keras().tree
    new: list[Any] = []

    def stepper(layer: Any) -> Callable[..., Any]:
        def inner_loop(sequences: Any, initial_state: Any, mask: Any, training: bool = False) -> Any:
            if sequences.shape[1] != 1:  # a sequence within one observation
                return type(layer).inner_loop(layer, sequences, initial_state, mask, training)
            states, start = [], sum(state.shape[0] for state in new)
            for blank in tree.flatten(initial_state):
                stop = start + math.prod(blank.shape[1:])
                states.append(tf.cast(tf.reshape(memory[start:stop], (1, *blank.shape[1:])), blank.dtype))
                start = stop
            output, after = layer.cell(sequences[:, 0], tree.pack_sequence_as(initial_state, states))
            new.extend(tf.cast(tf.reshape(state, [-1]), tf.float32) for state in tree.flatten(after))
            return output, output[:, None], after if tree.is_nested(after) else [after]

        return inner_loop

    recurrent = [layer for layer in model._flatten_layers() if isinstance(layer, keras().layers.RNN)]
    for layer in recurrent:
        vars(layer)["inner_loop"] = stepper(layer)
    try:
        yield new
    finally:
        for layer in recurrent:
            del vars(layer)["inner_loop"]


def _description(model: Any) -> str | None:
    saving = keras().saving
    try:
        description = saving.serialize_keras_object(model)
        description.pop("compile_config", None)
        text = json.dumps(description)
        if is_built_in(json.loads(text)):
            saving.deserialize_keras_object(json.loads(text), safe_mode=True)
            return text
    except Exception:  # whatever a layer's own `get_config` may raise
        pass
    return None


def is_built_in(node: Any) -> bool:
    """Whether a description of Keras's names nothing but Keras's own layers and arithmetic, and no file."""
    if not isinstance(node, dict):
        return not isinstance(node, list) or all(map(is_built_in, node))
    module, kind = str(node.get("module", "keras")), node.get("class_name")
    if kind == "function":  # Keras also has functions that read and write files
        return module in _ARITHMETIC and str(node.get("config")).isidentifier()
    foreign = module.partition(".")[0] != "keras" or kind in _FOREIGN or "." in str(kind)
    foreign |= isinstance(node.get("vocabulary"), str)
    return not foreign and all(map(is_built_in, node.values()))
