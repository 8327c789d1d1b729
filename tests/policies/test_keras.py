"""Keras models as policies."""

import gc
import random
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import es_engine as es
from es_engine import tensorflow_loader
from es_engine.policies.actions import ActionCodec, ActionSettings
from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import FilterSettings
from es_engine.policies.keras.conversion import keras_network
from es_engine.policies.keras.safety import impure_operation, is_built_in
from es_engine.policies.observations import ObservationCodec

QUICK = {"generations": 2, "population": 4, "eval_every": 0, "quiet": True}
MODELS = """
import os, pathlib, sys
import gymnasium

def plain():
    import keras
    return keras.Sequential([keras.Input((4,)), keras.layers.Dense(6, "tanh"), keras.layers.Dense(2, "softmax")])

def own(observation_space, action_space):
    import keras

    class Swirl(keras.layers.Layer):
        def call(self, x):
            return keras.ops.sin(x)

    x = keras.Input((1, *observation_space.shape))
    return keras.Model(x, keras.layers.Dense(int(action_space.n))(Swirl()(keras.layers.SimpleRNN(6)(x))))

class ReportingImports(gymnasium.Wrapper):
    def reset(self, **options):
        pathlib.Path(f"{os.getpid()}.{'tensorflow' in sys.modules}.rank").touch()
        return super().reset(**options)
"""


@pytest.fixture(scope="module")
def keras():
    return tensorflow_loader.keras()


def box(*shape):
    return spaces.Box(-np.inf, np.inf, shape)


def perturbed(model):
    """The model with noise on its weights, because a weight of exactly 0 or 1 could hide a mistake."""
    rng = np.random.default_rng(0)
    model.set_weights([array + rng.uniform(0.0, 0.1, array.shape) for array in model.get_weights()])
    return model


def flat_weights(model):
    return np.concatenate([array.ravel() for array in model.get_weights()])


def policy_for(model, observation_space, action_space):
    observations = ObservationCodec(observation_space)
    actions = ActionCodec(action_space, ActionSettings())
    network, weights = keras_network("keras:test", model, (), observations, actions, seed=0)
    return es.Policy(Architecture(observations, FilterSettings(enabled=False), network, actions), weights)


def as_policy(model, observation_space, outputs):
    """A policy whose action is the model's output. It is restored from its tree, as it would be from a file."""
    policy = policy_for(model, observation_space, box(outputs))
    return es.Policy.from_tree(policy.tree())


@pytest.mark.parametrize(
    ("shape", "make", "fallback_reason"),
    [
        (
            (5,),
            lambda L: [L.Dense(20, "tanh", trainable=False), L.Dropout(0.5), L.Dense(9, use_bias=False), L.ReLU()],
            None,
        ),
        ((9, 8, 3), lambda L: [L.Conv2D(4, 3, 2), L.Activation("sigmoid"), L.Flatten()], None),
        ((5,), lambda L: [L.Dense(8, "gelu"), L.BatchNormalization(), L.LayerNormalization()], "activation gelu"),
        ((9, 8, 3), lambda L: [L.Conv2D(4, 3, padding="same"), L.Flatten()], "padding='same'"),
        ((5,), lambda L: [L.Dense(8), L.ReLU(0.5), L.Lambda(lambda x: x * x)], "max_value=0.5"),
        ((6, 2), lambda L: [L.GRU(4)], "GRU over several rows"),
    ],
)
def test_outputs_are_those_of_keras(keras, shape, make, fallback_reason):
    model = perturbed(keras.Sequential([keras.Input(shape), *make(keras.layers), keras.layers.Dense(3)]))
    policy = as_policy(model, box(*shape), 3)
    if fallback_reason:
        assert fallback_reason in policy.architecture.network.fallback_reason
    else:
        assert policy.architecture.network.layers
    assert len(policy.weights) == sum(np.prod(variable.shape) for variable in model.trainable_weights)
    batch = np.random.default_rng(0).normal(size=(20, *shape)).astype(np.float32)
    np.testing.assert_allclose([policy.act(row) for row in batch], model(batch), atol=1e-5)


def test_a_traced_loop_outlives_the_trace_that_made_it(keras):
    model = perturbed(keras.Sequential([keras.Input((6, 2)), keras.layers.GRU(3)]))
    gc.disable()
    try:
        policy = as_policy(model, box(6, 2), 3)
        policy.architecture.network.external_forward()
    finally:
        gc.enable()
    gc.collect()
    np.testing.assert_allclose(policy.act(np.ones((6, 2))), model(np.ones((1, 6, 2)))[0], atol=1e-5)


@pytest.mark.slow
def test_a_traced_loop_runs_in_a_process_that_never_traced_it(keras):
    layers = [keras.Input((4,)), keras.layers.Reshape((2, 2)), keras.layers.GRU(3), keras.layers.Dense(2)]
    run = es.train("CartPole-v1", policy=perturbed(keras.Sequential(layers)), out="run", **QUICK)
    code = "import es_engine as es; print(es.load_policy('run').act([1.0, -1.0, 0.5, 0.0]))"
    assert int(subprocess.check_output([sys.executable, "-c", code])) == run.policy.act([1.0, -1.0, 0.5, 0.0])


@pytest.mark.parametrize("traced", [False, True])
def test_recurrent_layers_step_through_what_keras_takes_as_a_sequence(keras, traced):
    layers = keras.layers
    x = keras.Input((None, 5))
    y = layers.GRU(7, return_sequences=True, reset_after=not traced)(x)  # the kernels need reset_after
    y = layers.LSTM(18, return_sequences=True)(y)
    model = perturbed(keras.Model(x, layers.Dense(3)(y)))
    policy = as_policy(model, box(5), 3)
    assert bool(policy.architecture.network.fallback_reason) == traced
    episodes = np.random.default_rng(0).normal(size=(2, 30, 5)).astype(np.float32)
    for episode, expected in zip(episodes, np.asarray(model(episodes)), strict=True):
        policy.reset()
        np.testing.assert_allclose([policy.act(observation) for observation in episode], expected, atol=1e-5)


def test_inputs_are_matched_to_a_dict_by_name(keras):
    space = spaces.Dict([("speed", box(2)), ("gear", spaces.Discrete(2))], seed=0)
    given = {"gear": keras.Input((2,), name="gear"), "speed": keras.Input((2,), name="speed")}
    model = keras.Model(given, keras.layers.Dense(3)(given["speed"] * 2 + given["gear"]))
    policy = as_policy(model, space, 3)
    for observation in (space.sample() for _ in range(5)):
        batch = {"speed": observation["speed"][None], "gear": np.eye(2)[[observation["gear"]]]}
        np.testing.assert_allclose(policy.act(observation), model(batch)[0], atol=1e-5)


def test_nested_inputs_and_outputs_are_matched_by_key_in_spaces_that_are_not_sorted(keras):
    space = spaces.Dict([(side, spaces.Dict({"angle": box(1)})) for side in ("right", "left")])
    given = {side: {"angle": keras.Input((1,))} for side in space}
    double = keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(2))
    model = keras.Model(given, {side: {"angle": double(given[side]["angle"]) + len(side)} for side in space})
    policy = policy_for(model, space, space)
    action = policy.act({"right": {"angle": [10]}, "left": {"angle": [100]}})
    assert action == {"right": {"angle": 25}, "left": {"angle": 204}}
    assert es.export(policy, "policy.keras").difference < 1e-5


def test_a_chain_of_parts_of_other_models_is_run_by_the_kernels(keras):
    base_input = keras.Input((5,))
    base = keras.Model(base_input, keras.layers.Dense(4, "tanh")(base_input))
    base.trainable = False
    head = keras.layers.Dense(3)
    head(keras.Input((4,)))  # its first call is outside the model
    x = keras.Input((5,))
    model = perturbed(keras.Model(x, head(base(x, training=False))))
    policy = as_policy(model, box(5), 3)
    assert policy.architecture.network.layers
    assert len(policy.weights) == 15
    np.testing.assert_allclose(policy.act(np.ones(5)), model(np.ones((1, 5)))[0], atol=1e-5)


def test_an_input_of_integers_is_rounded_as_keras_rounds_it(keras):
    model = keras.Sequential([keras.Input((2,), dtype="int32"), keras.layers.Dense(3)])
    np.testing.assert_allclose(as_policy(model, box(2), 3).act([1.7, 2.2]), model(np.array([[1, 2]]))[0], atol=1e-5)


def test_a_quantised_model_goes_to_a_saved_model(keras):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(4), keras.layers.Dense(3)])
    model.layers[0].quantize("int8")
    policy = as_policy(model, box(2), 3)
    with pytest.raises(es.UsageError, match="integer weights; use a SavedModel"):
        es.export(policy, "policy.keras")
    assert es.export(policy, "policy").difference < 1e-4


def test_a_subclassed_model_is_built_and_traced(keras):
    class Residual(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(3)

        def call(self, x):
            return keras.ops.cond(x[0, 0] < 0, lambda: -x, lambda: x + 1) + self.dense(x)

    model = Residual()
    policy = as_policy(model, box(3), 3)
    for x in np.ones(3), -np.ones(3):
        np.testing.assert_allclose(policy.act(x), model(x[None])[0], atol=1e-5)


@pytest.mark.parametrize("activation", ["tanh", "elu"])
def test_training_starts_at_the_models_weights_and_leaves_frozen_ones_alone(keras, activation):
    frozen = keras.layers.Dense(6, activation, trainable=False)
    last = keras.layers.Dense(1)
    model = perturbed(keras.Sequential([keras.Input((3,)), frozen, last]))
    before = flat_weights(model)
    frozen_size = frozen.count_params()
    run = es.train("Pendulum-v1", policy=model, learning_rate=0.01, rollout={"max_steps": 20}, **QUICK)
    after = run.policy.architecture.network.complete(es.load_policy(run.folder).weights)
    assert (after[:frozen_size] == before[:frozen_size]).all()
    assert 0 < np.abs(after[frozen_size:] - before[frozen_size:]).max() < 0.03
    assert (flat_weights(model) == before).all()
    other = es.train("Pendulum-v1", policy=perturbed(model), learning_rate=0.01, rollout={"max_steps": 20}, **QUICK)
    assert other.folder != run.folder


def test_workers_run_a_plain_model_without_tensorflow(keras, outcome):
    Path("plain_models.py").write_text(MODELS)

    class UntilBothHaveWorked(es.Callback):
        def on_generation(self, run):
            if len(list(Path().glob("*.rank"))) == 2:
                run.stop()

    state = random.getstate()
    settings = QUICK | {"policy": "keras:plain_models.py:plain", "wrappers": ["plain_models.py:ReportingImports"]}
    run = es.train(out="two", workers=2, callbacks=[UntilBothHaveWorked()], **settings | {"generations": 10**6})
    assert len(list(Path().glob("*.False.rank"))) == 1
    es.train(out="one", **settings | {"generations": run.generation})
    assert outcome("one") == outcome("two")
    assert random.getstate() == state


@pytest.mark.slow
def test_a_traced_model_repeats_across_ranks_and_resumes_without_its_code(keras, cli, outcome):
    Path("own_models.py").write_text(MODELS)
    es.train(policy="keras:own_models.py:own", out="whole", **QUICK)
    es.train(policy="keras:own_models.py:own", out="halves", **QUICK | {"generations": 1})
    Path("own_models.py").unlink()
    resumed = cli("es-train", "halves", "--generations", 2, ranks=2)
    assert "no kernel for SimpleRNN" in resumed.stdout
    assert not resumed.stderr
    assert outcome("halves") == outcome("whole")


def test_a_file_is_loaded_in_safe_mode(keras):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model.save("model.keras")
    run = es.train("Pendulum-v1", policy="keras:model.keras", learning_rate=1e-9, **QUICK)
    np.testing.assert_allclose(run.policy.weights[:3], model.get_weights()[0].ravel(), atol=1e-6)
    model.add(keras.layers.Lambda(lambda x: x))
    model.save("code.keras")
    with pytest.raises(es.UsageError, match=r"safe mode.*keras:module:factory"):
        es.train("Pendulum-v1", policy="keras:code.keras")


def test_models_that_do_not_fit_are_refused(keras):
    tf = tensorflow_loader.tensorflow()
    layers = keras.layers
    noisy = layers.Lambda(lambda x: x + tf.random.normal([2]), output_shape=(2,))
    python = layers.Lambda(lambda x: tf.reshape(tf.py_function(abs, [x], x.dtype), [-1, 2]), output_shape=(2,))
    for policy, message in [
        (keras.Sequential([keras.Input((5,)), layers.Dense(2)]), r"takes the shape \(5,\).*\(4,\)"),
        (keras.Sequential([layers.Dense(3)]), "has 3 outputs.*needs 2"),
        (keras.Sequential([layers.Dense(2, trainable=False)]), "no trainable weights"),
        (keras.Sequential([layers.Dense(2), noisy]), "RandomStandardNormal"),
        (keras.Sequential([layers.Dense(2), python]), "PyFunc"),
        (lambda: gymnasium, "must return a keras.Model"),
        ("keras:missing.keras", "unknown Keras file"),
        ("keras", "needs a model"),
        (5, "a Keras model or a function"),
    ]:
        with pytest.raises(es.UsageError, match=message):
            es.train(policy=policy, out="run")
    assert not Path("run").exists()


def test_a_graph_that_touches_files_is_not_plain_arithmetic(keras):
    tf = tensorflow_loader.tensorflow()
    inner = tf.function(lambda: tf.io.read_file("notes.txt"), autograph=False)
    outer = tf.function(lambda: inner(), autograph=False)
    assert impure_operation(outer.get_concrete_function().graph.as_graph_def()) == "ReadFile"


def test_a_stored_graph_with_an_unknown_operation_is_refused(keras):
    policy = as_policy(keras.Sequential([keras.Input((2,)), keras.layers.Dense(3, "elu")]), box(2), 3)
    tree = policy.tree()
    network = tree["architecture"]["network"]
    graph_def = tensorflow_loader.tensorflow().compat.v1.GraphDef.FromString(network["graph"].tobytes())
    graph_def.node[-1].op = "FromAPlugin"
    network["graph"] = np.frombuffer(graph_def.SerializeToString(), np.uint8)
    with pytest.raises(es.UsageError, match="FromAPlugin, which is not plain arithmetic"):
        es.Policy.from_tree(tree).act([0.0, 0.0])


@pytest.mark.parametrize("has_own_call", [False, True])
def test_a_subclass_of_a_functional_model_is_traced_only_if_it_has_its_own_call(keras, has_own_call):
    class Chain(keras.Model):
        def __init__(self):
            x = keras.Input((2,))
            super().__init__(x, keras.layers.Dense(3)(x))

    class Doubled(Chain):
        def call(self, x):
            return 2 * super().call(x)

    Chain()  # the first instance makes Keras turn the class into a functional one
    model = Doubled() if has_own_call else Chain()
    policy = as_policy(model, box(2), 3)
    assert (policy.architecture.network.fallback_reason is not None) == has_own_call
    np.testing.assert_allclose(policy.act(np.ones(2)), model(np.ones((1, 2)))[0], atol=1e-5)


def test_a_config_may_name_arithmetic_but_no_other_function_of_keras(keras):
    for function, allowed in [(keras.ops.sin, True), (keras.utils.set_random_seed, False)]:
        assert is_built_in(keras.saving.serialize_keras_object(keras.layers.Dense(1, function))) == allowed


def test_the_example_balances_the_pole(keras, repository, capsys):
    assert runpy.run_path(str(repository / "examples/keras_policy.py"))["run"].eval_return > 450
    assert "Wrote policy.keras" in capsys.readouterr().out
