"""What Keras models and PyTorch modules have in common on their way to a network."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

from es_engine.errors import UsageError
from es_engine.policies.actions import ActionCodec
from es_engine.policies.spaces import Space
from es_engine.references import is_loadable
from es_engine.user_code import call_user_code
from es_native.activations import ACTIVATIONS
from es_native.layers import Convolution, Dense, Layer


class NoKernel(Exception):
    """The kernels cannot run the model. The message names what they lack, and follows the words "no kernel for"."""


def require_loadable(name: str) -> None:
    """Refuse the name of a model that no other process can find."""
    if not is_loadable(name.partition(":")[2]):
        raise UsageError(f"this run's policy, {name}, was an object in a Python session; pass it to es.train")


def call_factory(name: str, factory: Any, kind: str, observation_space: Space, action_space: Space) -> Any:
    """What the user's function returns. `kind` is the class of model that it should make, for the message."""
    if accepts(factory):
        return call_user_code(lambda: f"policy {name}", factory)
    if accepts(factory, observation_space, action_space):
        return call_user_code(lambda: f"policy {name}", factory, observation_space, action_space)
    raise UsageError(
        f"policy {name} must be a {kind}, or a class or function that takes () or (observation_space, action_space)"
    )


def accepts(function: Callable[..., Any], *arguments: Any) -> bool:
    """Whether `function` can be called with these arguments."""
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:  # `signature` raises it too, for an object that is not callable
        return False
    return True


def is_one_choice(actions: ActionCodec) -> bool:
    """Then only the place of the largest output matters, so a final softmax can be left out."""
    return len(actions.components) == 1 and actions.components[0].options > 0


def check_output_count(name: str, count: int, actions: ActionCodec) -> None:
    if count != actions.outputs:
        raise UsageError(
            f"policy {name} has {count:,} outputs, and the action space {actions.space!s:.200} needs "
            f"{actions.outputs:,}: one for each number, and one for each option of a choice"
        )


def set_last_activation(layers: list[Layer], kind: str, activation: str) -> None:
    """The kernels have no layer that is only an activation, so it becomes a part of the layer before it."""
    last = layers[-1] if layers else None
    if not isinstance(last, Dense | Convolution) or last.activation != "linear":
        raise NoKernel(f"{kind} in this place")
    require_kernel_for(activation)
    layers[-1] = dataclasses.replace(last, activation=activation)


def require_kernel_for(activation: str) -> None:
    if activation not in ACTIVATIONS:
        raise NoKernel(f"the activation {activation}")
