"""Starting a search from a saved policy."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from es_engine.errors import UsageError
from es_engine.policies.actions import ActionCodec
from es_engine.policies.architecture import Architecture
from es_engine.policies.files import read_policy_file
from es_engine.policies.observations import ObservationCodec
from es_engine.policies.policy import Policy
from es_engine.policies.policy_set import PolicySet
from es_engine.rollouts.envs.factory import EnvFactory
from es_engine.rollouts.envs.info import EnvInfo
from es_engine.rollouts.envs.policy_specs import PolicySpec
from es_engine.storage import keys
from es_engine.training.config.schema import Settings


def warm_start_path(name: str, folders: Sequence[str]) -> Path:
    """The absolute path of the saved policy, in the first of `folders` that has it."""
    paths = [Path(folder, Path(name).expanduser()) for folder in folders]
    return next((path for path in paths if path.exists()), paths[0])


def saved_policies(settings: Settings, env_factory: EnvFactory, env_info: EnvInfo) -> PolicySet:
    """The networks, weights and filters of `warm_start`. A single saved policy is used for all of the new ones."""
    path = settings.warm_start
    file = read_policy_file(path)
    saved = PolicySet.from_tree(file[keys.POLICIES])
    needed = list(env_info.policy_specs)
    if len(saved) > 1 and set(needed) - set(saved):
        raise UsageError(f"{env_factory.name} needs the policies {needed}, and {path} holds {list(saved)}")
    first = next(iter(saved.values()))
    policies = {}
    for name, policy_spec in env_info.policy_specs.items():
        old = saved[name] if len(saved) > 1 else first
        policies[name] = _on_new_spaces(old, policy_spec, settings, env_factory.name)
    return PolicySet(policies)


def _on_new_spaces(old: Policy, policy_spec: PolicySpec, settings: Settings, env_name: str) -> Policy:
    """The new spaces may differ from the saved ones in their bounds and types, but not in their form."""

    def refusal(kind: str, new_space: object, old_space: object) -> UsageError:
        return UsageError(
            f"warm_start needs spaces of the same form: the {kind} space of {env_name} is {new_space!s:.200}, "
            f"and that of {settings.warm_start} is {old_space!s:.200}"
        )

    observations = ObservationCodec(policy_spec.observation_space)
    actions = ActionCodec(policy_spec.action_space, settings.actions)
    if _observation_form(observations) != _observation_form(old.architecture.observations):
        raise refusal("observation", policy_spec.observation_space, old.observation_space)
    if _action_form(actions) != _action_form(old.architecture.actions):
        raise refusal("action", policy_spec.action_space, old.action_space)
    architecture = Architecture(observations, settings.filter, old.architecture.network, actions, policy_spec.agents)
    return Policy(architecture, old.weights, old.filter.moments)


def _observation_form(codec: ObservationCodec) -> Any:
    """What gives each of the network's inputs its meaning."""
    return _leaf_shapes(codec), codec.sizes


def _action_form(codec: ActionCodec) -> Any:
    """What gives each of the network's outputs its meaning."""
    return _leaf_shapes(codec), [component.options for component in codec.components]


def _leaf_shapes(codec: ObservationCodec | ActionCodec) -> Any:
    return [(path, leaf.shape) for path, leaf in codec.leaves]
