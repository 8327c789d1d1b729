"""Giving a saved policy its PyTorch module again."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from es_engine.errors import UsageError
from es_engine.forms import is_module
from es_engine.forms.module_form import plain_copy
from es_engine.policies.network_names import TORCH
from es_engine.policies.policy import Policy
from es_engine.policies.policy_set import PolicySet
from es_engine.policies.pytorch.eager import EagerNetwork
from es_engine.policies.pytorch.loading import get_module
from es_engine.references import is_loadable
from es_engine.validation import shown


def with_modules(policies: PolicySet, given: Any, folders: Sequence[str] | None) -> PolicySet:
    """`given` is a module or a factory that the user passed, or None.

    With `folders`, the factory that a policy names is imported from there when the policy first acts.
    """
    complete = PolicySet({name: _with_module(policy, given, folders) for name, policy in policies.items()})
    if given is not None:
        check_modules(complete)
    return complete


def check_modules(policies: PolicySet) -> None:
    """Refuse a missing or wrong module now, and not at the first step."""
    for architecture in policies.architectures.values():
        if isinstance(architecture.network, EagerNetwork):
            _ = architecture.network.module_form


def needs_users_code(policies: PolicySet) -> bool:
    return any(isinstance(each.network, EagerNetwork) for each in policies.architectures.values())


def _with_module(policy: Policy, given: Any, folders: Sequence[str] | None) -> Policy:
    network = policy.architecture.network
    if not isinstance(network, EagerNetwork) or network.make_module is not None:
        return policy
    if given is None and (folders is None or not is_loadable(network.name.removeprefix(TORCH))):
        return policy
    if given is not None and not callable(given):
        raise UsageError(f"module must be a torch.nn.Module or a function that returns one, got {shown(given)}")
    if is_module(given):
        given = plain_copy(given, "the module")
    spaces = (policy.observation_space, policy.action_space)
    make_module = functools.partial(get_module, network.name, given, folders or (), *spaces, network.seed)
    network = dataclasses.replace(network, make_module=make_module)
    return Policy(dataclasses.replace(policy.architecture, network=network), policy.weights, policy.filter.moments)
