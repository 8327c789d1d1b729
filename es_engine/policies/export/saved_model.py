"""The export as a TensorFlow SavedModel, with the one signature `serving_default`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from es_engine.policies.export import keras_file
from es_engine.policies.export.graph import Tensors, input_types, output_types, step
from es_engine.policies.export.graph_policy import GraphPolicy
from es_engine.policies.export.parts import PolicyParts
from es_engine.policies.keras.graph_network import GraphNetwork
from es_engine.policies.networks import Floats
from es_engine.policies.policy import Policy
from es_engine.tensorflow_loader import tensorflow

_MAIN_FILE = "saved_model.pb"
_CONTENTS = {_MAIN_FILE, "fingerprint.pb", "variables", "assets"}
_NAMES_IN_AN_EXPORT = (b"__inference_act_", b"serving_default_observation", b"DstT")  # the last is that of a cast


def write(policy: Policy, parts: PolicyParts, path: Path) -> None:
    tf = tensorflow()
    network = policy.architecture.network
    module = tf.Module()
    if isinstance(network, GraphNetwork):
        act = _act_with_graph(network, network.complete(policy.weights), parts)
    else:
        model = keras_file.build_model(policy, parts)
        module.weights = [variable.value for variable in model.variables]  # TensorFlow saves what the module holds
        act = _act_with_model(model, parts)

    specs = {}
    for name, tensor_type in input_types(parts).items():
        specs[name] = tf.TensorSpec((None, *tensor_type.shape), tensor_type.dtype, name)
    function = tf.function(act, autograph=False).get_concrete_function(**specs)
    # A stored graph no longer has the Python code of its custom gradients.
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(path), signatures=function, options=options)


def load(policy: Policy, parts: PolicyParts, path: Path) -> GraphPolicy:
    tf = tensorflow()
    loaded = tf.saved_model.load(str(path))

    def run(inputs: Tensors) -> Any:
        tensors = {name: tf.constant(batch) for name, batch in inputs.items()}
        return loaded.signatures["serving_default"](**tensors)

    return GraphPolicy(policy, parts, run)


def is_replaceable(path: Path) -> bool:
    """Whether `path` is an empty folder, or a folder with an earlier export and nothing else."""
    if not path.is_dir():
        return False
    names = {entry.name for entry in path.iterdir()}
    if not names:
        return True
    if _MAIN_FILE not in names or not names <= _CONTENTS:
        return False
    graph = (path / _MAIN_FILE).read_bytes()
    return all(name in graph for name in _NAMES_IN_AN_EXPORT)


def _act_with_model(model: Any, parts: PolicyParts) -> Callable[..., Tensors]:
    def act(**inputs: Any) -> Tensors:
        return keras_file.call_by_name(model, inputs, output_types(parts))

    return act


def _act_with_graph(network: GraphNetwork, complete: Floats, parts: PolicyParts) -> Callable[..., Tensors]:
    tf = tensorflow()

    def forward_row(row: tuple[Any, Any]) -> tuple[Any, ...]:
        inputs, memory = row
        return tuple(network.apply(tf.constant(complete), inputs, memory))

    def forward_batch(inputs: Any, memory: Any) -> Any:
        """The stored graph takes one observation at a time."""
        if memory is None:
            memory = inputs[:, :0]  # an empty row for each observation
        return tf.map_fn(forward_row, (inputs, memory))

    def act(**inputs: Any) -> Tensors:
        return step(keras_file.KerasOperations(), parts, inputs, forward_batch)

    return act
