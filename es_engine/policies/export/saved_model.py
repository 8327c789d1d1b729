"""The export as a TensorFlow SavedModel, with the one signature `serving_default`."""

from pathlib import Path
from typing import Any

from es_engine.policies.export import keras_file
from es_engine.policies.export.graph import GraphPolicy, Tensors, signatures, step
from es_engine.policies.export.parts import parts_of
from es_engine.policies.keras.runtime import keras, tensorflow
from es_engine.policies.keras.traced import TracedNetwork
from es_engine.policies.policy import Policy

CONTENTS = {"saved_model.pb", "fingerprint.pb", "variables", "assets"}


def write(policy: Policy, path: Path) -> None:
    tf, parts, network = tensorflow(), parts_of(policy), policy.architecture.network
    inputs, outputs = signatures(parts)
    module = tf.Module()
    if isinstance(network, TracedNetwork):
        weights = network.complete(policy.weights)

        def row_by_row(x: Any, memory: Any) -> Any:
            rows = (x, x[:, :0] if memory is None else memory)
            return tf.map_fn(lambda row: tuple(network.apply(tf.constant(weights), *row)), rows)

        def act(**given: Any) -> Tensors:
            return step(keras_file.KerasOperations(), parts, given, row_by_row)
    else:
        model = keras_file.build(policy)
        module.weights = [variable.value for variable in model.variables]

        def act(**given: Any) -> Tensors:
            made = model(keras().tree.pack_sequence_as(model.input, keras().tree.flatten(given)))
            return made if len(outputs) > 1 else dict.fromkeys(outputs, made)

    specifications = {name: tf.TensorSpec((None, *shape), dtype, name) for name, (shape, dtype) in inputs.items()}
    function = tf.function(act, autograph=False).get_concrete_function(**specifications)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)  # a traced graph has lost their code
    tf.saved_model.save(module, str(path), signatures=function, options=options)


def load(policy: Policy, path: Path) -> GraphPolicy:
    tf = tensorflow()
    loaded = tf.saved_model.load(str(path))

    def run(given: Tensors) -> Any:
        return loaded.signatures["serving_default"](**{name: tf.constant(batch) for name, batch in given.items()})

    return GraphPolicy(policy, run)
