"""A user's Keras model, from a file, a factory or the object itself, as a network and its first weights."""

import contextlib
import hashlib
import inspect
import math
import os
import random
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from es_engine.errors import UsageError, unknown
from es_engine.policies.actions import ActionCodec
from es_engine.policies.keras.runtime import keras, tensorflow
from es_engine.policies.keras.tracing import Feed, float_variables, is_functional, trace
from es_engine.policies.keras.translation import NoKernel, translate
from es_engine.policies.networks import KERAS, Floats, Network, check_size
from es_engine.policies.observations import ObservationCodec, is_one_hot
from es_engine.policies.spaces import describe
from es_engine.references import is_loadable, load_reference, reference_to, search_in

_SUFFIXES = (".keras", ".h5", ".hdf5")
_THREADS = "TF_NUM_INTRAOP_THREADS"


def is_model(thing: object) -> bool:
    return "keras" in sys.modules and isinstance(thing, sys.modules["keras"].Model)


def policy_name(thing: Any) -> str:
    """For a model or a factory. A model's name follows from its layers alone, so the same script resumes its run."""
    if not is_model(thing):
        return KERAS + reference_to(thing)
    outline = [(type(layer).__name__, getattr(layer, "units", 0), layer.trainable) for layer in thing._flatten_layers()]
    outline = [each for each in outline if each[0] not in ("InputLayer", "Functional")]  # these come with building
    return f"{KERAS}<{type(thing).__name__} {hashlib.sha256(repr(outline).encode()).hexdigest()[:6]}>"


def keras_network(
    name: str, given: Any, folders: Sequence[str], observations: ObservationCodec, actions: ActionCodec, seed: int
) -> tuple[Network, Floats]:
    """`given` is the model or its factory, if Python passed one. The model is built if need be, and not changed."""
    keras()
    with _seeded(seed):
        model = search_in(folders, _find, name.removeprefix(KERAS)) if given is None else given
        if not is_model(model):
            model = _call(name, model, observations.space, actions.space)
        feeding = _feeding(name, model, observations)
        if not (model.built and model.weights):
            with _explained(name, feeding):
                model(np.zeros((1, *feeding[0][2]), np.float32))
    check_size(name, model.count_params())
    try:
        one_choice = len(actions.components) == 1 and actions.components[0].options > 0
        with _explained(name, feeding):
            layers, variables = translate(model, feeding[0][2], one_choice)
        fixed, weights = _numbers(name, model, variables)
        network, outputs = Network(name, layers, fixed=fixed if len(weights) < len(fixed) else None), layers[-1].outputs
    except NoKernel as lacking:
        fixed, weights = _numbers(name, model, float_variables(model))
        reason = f"no kernel for {lacking}, so TensorFlow runs it"
        with _explained(name, feeding):
            network, outputs = trace(name, model, feeding, actions.space, fixed, reason)
        _warn_of_threads()
    if outputs != actions.outputs:
        raise UsageError(
            f"policy {name} has {outputs:,} outputs, and the action space {actions.space!s:.200} needs "
            f"{actions.outputs:,}: one for each number, and one for each option of a choice"
        )
    return network, weights


def _find(text: str) -> Any:
    if not is_loadable(text):
        raise UsageError(f"this run's policy, {KERAS}{text}, was an object in a Python session; pass it to es.train")
    path = Path(text).expanduser()
    if path.suffix.lower() not in _SUFFIXES:
        if ":" not in text:
            raise UsageError(f"expected keras:FILE.keras or keras:module:factory, got {KERAS}{text}")
        return load_reference(text)
    if not path.is_file():
        raise unknown("Keras file", path, map(str, path.parent.glob("*.keras")))
    try:
        return keras().saving.load_model(path.resolve(), compile=False, safe_mode=True)
    except Exception as error:
        raise UsageError(
            f"Keras cannot load {path} in safe mode: {_gist(error)}. For a model with layers or functions of your own, "
            "name a function that returns it, as in keras:module:factory"
        ) from error


def _call(name: str, factory: Callable[..., Any], *spaces: Any) -> Any:
    if callable(factory):
        for arguments in ((), spaces):
            try:
                inspect.signature(factory).bind(*arguments)
            except TypeError:
                continue
            if not is_model(model := factory(*arguments)):
                raise UsageError(f"policy {name} must return a keras.Model, got a {type(model).__name__}")
            return model
    raise UsageError(f"policy {name} must be a keras.Model, or a function of () or (observation_space, action_space)")


def _feeding(name: str, model: Any, observations: ObservationCodec) -> list[Feed]:
    """One input takes the whole observation. Several take a leaf each: by their names if they can, else in order."""
    shapes = [
        (size,) if is_one_hot(leaf) or not leaf.shape else leaf.shape
        for (_, leaf), size in zip(observations.leaves, observations.sizes, strict=True)
    ]
    whole = shapes[0] if len(shapes) == 1 else (observations.size,)
    inputs = getattr(model, "inputs", None)
    if not inputs:
        recurrent = model.layers and isinstance(model.layers[0], keras().layers.RNN) and len(whole) == 1
        return [(0, observations.size, (1, *whole) if recurrent else whole, "float32")]
    if len(inputs) == 1:
        return [(0, observations.size, _fitted(name, inputs[0], whole, "the observation"), inputs[0].dtype)]
    if len(inputs) != len(shapes):
        raise UsageError(f"policy {name} has {len(inputs)} inputs, and the observation has {len(shapes)} arrays")
    paths = [path for path, _ in observations.leaves]
    order = _order(model, paths)
    starts = np.cumsum([0, *observations.sizes]).tolist()
    return [
        (starts[k], starts[k + 1], _fitted(name, tensor, shapes[k], describe("observation", paths[k])), tensor.dtype)
        for k, tensor in zip(order, inputs, strict=True)
    ]


def _order(model: Any, paths: list[tuple[Any, ...]]) -> list[int]:
    """For each of the model's inputs, which of these leaves it takes."""
    keys, names = [path[-1] for path in paths], [tensor.name for tensor in model.inputs]
    places = [place for place, _ in keras().tree.flatten_with_path(model.input)] if is_functional(model) else []
    by_key = [(places, paths), ([place[-1] for place in places], keys)] if isinstance(model.input, dict) else []
    for own, leaves in [*by_key, (names, keys), (places, paths)]:
        if len(set(own)) == len(leaves) and set(own) == set(leaves):
            return list(map(leaves.index, own))
    return list(range(len(paths)))


def _fitted(name: str, tensor: Any, shape: tuple[int, ...], label: str) -> tuple[int, ...]:
    """The input's shape without its batch, if it is that of the observation, or flat, apart from axes of length 1."""
    wanted = tuple(tensor.shape[1:])
    if len(wanted) == len(shape):
        found = tuple(length or other for length, other in zip(wanted, shape, strict=True))
    else:
        found = tuple(length or 1 for length in wanted)
    long, own, flat = ([length for length in each if length != 1] for each in (found, shape, [math.prod(shape)]))
    if long not in (own, flat):
        raise UsageError(f"policy {name} takes the shape {wanted}, and {label} has the shape {shape} as numbers")
    return found


def _numbers(name: str, model: Any, variables: list[Any]) -> tuple[Floats, Floats]:
    """See `Network.fixed`, and the weights that are not frozen."""
    trainable = set(map(id, model.trainable_weights))
    if not trainable & set(map(id, variables)):
        raise UsageError(f"policy {name} has no trainable weights; unfreeze a layer")
    values = np.concatenate([np.asarray(variable).astype(np.float32).ravel() for variable in variables])
    if not np.isfinite(values).all():
        raise UsageError(f"policy {name} has weights that are NaN or infinite")
    free = np.concatenate([np.full(math.prod(variable.shape), id(variable) in trainable) for variable in variables])
    return np.where(free, np.float32("nan"), values), values[free]


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Keras seeds its initialisers from Python's global generator, which is put back afterwards."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


@contextlib.contextmanager
def _explained(name: str, feeding: Sequence[Feed]) -> Iterator[None]:
    try:
        yield
    except (UsageError, NoKernel):
        raise
    except Exception as error:
        shapes = " and ".join(str((1, *shape)) for _, _, shape, _ in feeding)
        raise UsageError(f"policy {name} cannot be traced on a batch of shape {shapes}: {_gist(error)}") from error


def _gist(error: Exception) -> str:
    return " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split())[:400].rstrip(".")


def _warn_of_threads() -> None:
    if not tensorflow().config.threading.get_intra_op_parallelism_threads() and _THREADS not in os.environ:
        message = "TensorFlow has started on several threads, so this run may not repeat to the bit"
        warnings.warn(f"{message}; set {_THREADS}=1 before importing it", RuntimeWarning, stacklevel=2)
