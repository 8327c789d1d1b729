"""From the user's Keras model to a network and its initial weights."""

import contextlib
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from es_engine.errors import UsageError
from es_engine.policies.actions import ActionCodec
from es_engine.policies.keras.feeds import Feed, match_feeds
from es_engine.policies.keras.loading import get_model
from es_engine.policies.keras.to_graph import trace
from es_engine.policies.keras.to_layers import translate
from es_engine.policies.keras.weights import fixed_and_trainable, float_variables
from es_engine.policies.messages import one_line
from es_engine.policies.networks import Floats, Network, check_size
from es_engine.policies.observations import ObservationCodec
from es_engine.policies.user_models import NoKernel, check_output_count, is_one_choice
from es_engine.tensorflow_loader import keras, warn_if_multithreaded


def keras_network(
    name: str, given: Any, folders: Sequence[str], observations: ObservationCodec, actions: ActionCodec, seed: int
) -> tuple[Network, Floats]:
    """The network and its initial weights. The kernels run it if they can, and TensorFlow runs it if not.

    `given` and `folders` are as for `get_model`. The model is built if it is not built yet, and not changed otherwise.
    """
    keras()  # before the user's code imports TensorFlow, so that its threads can still be limited
    with _seeded(seed):
        model = get_model(name, given, folders, observations.space, actions.space)
        feeds = match_feeds(name, model, observations)
        if not (model.built and model.weights):
            with _keras_errors_explained(name, feeds):
                model(np.zeros((1, *feeds[0].shape), np.float32))
    check_size(name, model.count_params())

    try:
        return _kernel_network(name, model, feeds, actions)
    except NoKernel as missing:
        reason = f"no kernel for {missing}, so TensorFlow runs it"
    return _graph_network(name, model, feeds, actions, reason)


def _kernel_network(name: str, model: Any, feeds: list[Feed], actions: ActionCodec) -> tuple[Network, Floats]:
    with _keras_errors_explained(name, feeds):
        layers, variables = translate(model, feeds[0].shape, is_one_choice(actions))
    fixed, weights = fixed_and_trainable(name, model, variables)
    check_output_count(name, layers[-1].outputs, actions)
    has_frozen_weights = len(weights) < len(fixed)
    return Network(name, layers, fixed=fixed if has_frozen_weights else None), weights


def _graph_network(
    name: str, model: Any, feeds: list[Feed], actions: ActionCodec, reason: str
) -> tuple[Network, Floats]:
    fixed, weights = fixed_and_trainable(name, model, float_variables(model))
    with _keras_errors_explained(name, feeds):
        network, output_count = trace(name, model, feeds, actions.space, fixed, reason)
    warn_if_multithreaded()
    check_output_count(name, output_count, actions)
    return network, weights


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Keras seeds its initialisers from Python's global generator. Seed that for the block, and then restore it."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


@contextlib.contextmanager
def _keras_errors_explained(name: str, feeds: Sequence[Feed]) -> Iterator[None]:
    """Turn an error from Keras, or from the model's own code, into a UsageError that names the input shapes."""
    try:
        yield
    except (UsageError, NoKernel):
        raise
    except Exception as error:
        shapes = " and ".join(str((1, *feed.shape)) for feed in feeds)
        raise UsageError(f"policy {name} cannot be traced on a batch of shape {shapes}: {one_line(error)}") from error
