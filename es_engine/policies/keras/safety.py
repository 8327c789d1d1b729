"""The checks that keep a model or a policy file from running code, or from touching anything outside the policy.

A stored Keras policy holds a TensorFlow graph, and perhaps Keras's config of the model. Both are checked when they are
made, and again when they are read, because a file may come from anyone.
"""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from es_engine.errors import UsageError
from es_engine.tensorflow_loader import keras, tensorflow

# TensorFlow marks these operations as stateful, but they only check values or call functions of the same graph.
_STATEFUL_BUT_PURE = {"While", "If", "Case", "StatefulPartitionedCall", "Assert", "CheckNumerics"}
# An operation with one of these words in its name reaches outside the graph, even if it is not marked as stateful.
_OUTSIDE_WORDS = ("PyFunc", "Debug", "ImmutableConst", "XlaCallModule", "Dataset", "Print", "Abort", "Proto")

# These classes belong to Keras, but they hold code of others.
_CODE_HOLDERS = ("__lambda__", "Lambda", "TFSMLayer", "TorchModuleWrapper")
# A config may name functions of these modules only. Other modules of Keras read and write files.
_ARITHMETIC_MODULES = ("keras.activations", "keras.ops", "keras.ops.nn", "keras.ops.numpy")


def check_traced_graph(name: str, graph_def: Any, placeholders: Collection[str]) -> None:
    """Refuse the user's model if the outputs of its graph depend on anything but these placeholders."""
    impurity = impure_operation(graph_def)
    if impurity is None and _has_other_placeholder(graph_def, placeholders):
        impurity = "a variable from outside the model"
    if impurity is not None:
        raise UsageError(
            f"policy {name} uses {impurity}, so its outputs do not follow from its weights and inputs alone; make it "
            "of Keras weights and TensorFlow arithmetic, without py_function, random numbers or text"
        )


def parse_graph(serialised: bytes) -> Any:
    """The GraphDef of a stored policy, if it is plain arithmetic."""
    graph_def = tensorflow().compat.v1.GraphDef.FromString(serialised)
    operation = impure_operation(graph_def)
    if operation is not None:
        raise UsageError(f"this policy's graph holds the operation {operation}, which is not plain arithmetic")
    return graph_def


def impure_operation(graph_def: Any) -> str | None:
    """The first operation of a GraphDef that could reach Python, files, the network or a random generator."""
    empty_graph = tensorflow().Graph()  # it knows TensorFlow's built-in operations and nothing else
    own_functions = {function.signature.name for function in graph_def.library.function}
    for node in all_nodes(graph_def):
        try:
            is_pure = _is_pure(empty_graph.op_def_for_type(node.op))
        except RuntimeError:  # not a built-in operation
            is_pure = node.op in own_functions  # their nodes are checked in this loop too
        if not is_pure:
            return str(node.op)
    return None


def all_nodes(graph_def: Any) -> list[Any]:
    """The nodes of a GraphDef, with those inside its functions."""
    nodes = list(graph_def.node)
    for function in graph_def.library.function:
        nodes.extend(function.node_def)
    return nodes


def load_model_file(path: Path) -> Any:
    """The model in a Keras file. Keras's safe mode refuses a file that holds Python code."""
    return keras().saving.load_model(path, compile=False, safe_mode=True)


def model_from_config(config_json: str) -> Any:
    """A new model from Keras's config, if the config names nothing but Keras's own layers and arithmetic."""
    config = json.loads(config_json)
    if not is_built_in(config):
        raise UsageError("this policy's file describes a model that is not made of Keras's own layers")
    return keras().saving.deserialize_keras_object(config, safe_mode=True)


def is_built_in(config: Any) -> bool:
    """Whether a Keras config, or a part of one, names only Keras's own layers and arithmetic, and no file."""
    if isinstance(config, list):
        return all(is_built_in(child) for child in config)
    if not isinstance(config, dict):
        return True

    module = str(config.get("module", "keras"))
    class_name = str(config.get("class_name"))
    if class_name == "function":
        function_name = str(config.get("config"))
        return module in _ARITHMETIC_MODULES and function_name.isidentifier()
    package, _, _ = module.partition(".")
    if package != "keras" or class_name in _CODE_HOLDERS:
        return False
    if "." in class_name:  # a dotted name could lead out of the module
        return False
    if isinstance(config.get("vocabulary"), str):  # a lookup layer would read the file of this name
        return False
    return all(is_built_in(child) for child in config.values())


def _is_pure(op_def: Any) -> bool:
    if op_def.is_stateful and op_def.name not in _STATEFUL_BUT_PURE:
        return False
    if any(word in op_def.name for word in _OUTSIDE_WORDS):
        return False
    text = tensorflow().string.as_datatype_enum
    takes_text = any(argument.type == text for argument in op_def.input_arg)  # such as the name of a file
    return not takes_text


def _has_other_placeholder(graph_def: Any, placeholders: Collection[str]) -> bool:
    return any(node.op == "Placeholder" and node.name not in placeholders for node in graph_def.node)
