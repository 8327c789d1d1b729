"""From a `Sampler`'s arguments to its environment and policies, through the same code that `es.train` uses."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from es_engine import validation
from es_engine.errors import UsageError
from es_engine.policies.network_names import network_name
from es_engine.policies.policy import DEFAULT_POLICY, Policy
from es_engine.policies.policy_set import PolicySet
from es_engine.references import reference_to
from es_engine.rl.sampling.job import check_steppable
from es_engine.rollouts.envs.factory import EnvFactory
from es_engine.rollouts.envs.info import EnvInfo
from es_engine.rollouts.envs.registry import registered_id
from es_engine.rollouts.inspection import inspect_env
from es_engine.training.config.derive import defaults_for_policy
from es_engine.training.config.keys import dotted
from es_engine.training.config.schema import Flat, Settings
from es_engine.training.config.validate import validate
from es_engine.training.init_policies import init_policies
from es_engine.training.run_code import CodePlace


def prepare_sampling(
    env: Any, policy: Any, *, env_args: Any, wrappers: Any, agents: Any, network: Any, seed: int
) -> tuple[EnvFactory, EnvInfo, dict[str, Policy]]:
    """The arguments are those of `Sampler`. No preset applies, so what they leave out has its plain default."""
    written = dotted({"wrappers": wrappers, "network": _as_dict("network", network), "seed": seed})
    # These three are not checked as a run's are, because a sampler stores nothing and so can take any object.
    settings = replace(
        validate(written),
        env=_env_name(env),
        env_args=_as_dict("env_args", env_args),
        agents=_as_dict("agents", agents) or (policy.agents if isinstance(policy, PolicySet) else {}),
    )
    env_factory = CodePlace((os.getcwd(),)).env_factory(settings, env if callable(env) else None)
    env_info = inspect_env(env_factory)
    check_steppable(env_factory.name, env_info)

    given = _by_policy_name(policy, list(env_info.policy_specs))
    if network and not any(isinstance(each, str) for each in given.values()):
        raise UsageError("network is for a policy that is given by name, such as mlp:64,64; an es.Policy keeps its own")
    return env_factory, env_info, _policies(given, written, env_factory, env_info)


def _as_dict(name: str, given: Any) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise UsageError(f"{name} must be a dict, got {validation.shown(given)}")
    return dict(given)


def _env_name(env: Any) -> str:
    if callable(env):
        return reference_to(env)
    if not isinstance(env, str):
        raise UsageError(
            "env must be a name, or a function that makes the environment, as each of `envs` needs its own; "
            f"got a {type(env).__name__}"
        )
    return env if ":" in env else registered_id(env)


def _by_policy_name(given: Any, names: list[str]) -> dict[str, Any]:
    """What the user gave for each policy that the environment needs, in the order of `names`."""
    if isinstance(given, Mapping):
        by_name = given
    elif isinstance(given, str) or len(names) == 1:
        by_name = dict.fromkeys(names, given)
    else:
        by_name = {DEFAULT_POLICY: given}
    if set(by_name) != set(names):
        raise UsageError(
            f"the environment needs the policies {names}, got {list(by_name)}; "
            "give a dict of those, or map the agents to yours with `agents`"
        )
    return {name: by_name[name] for name in names}


def _policies(given: dict[str, Any], written: Flat, env_factory: EnvFactory, env_info: EnvInfo) -> dict[str, Policy]:
    """Build the policies that are given by the name of a network, and check the others."""
    built: dict[str, PolicySet] = {}  # by the name of the network
    policies = {}
    for name, policy in given.items():
        if isinstance(policy, str):
            if policy not in built:
                built[policy] = init_policies(_settings_for(network_name(policy), written), env_factory, env_info)
            policies[name] = built[policy][name]
        elif isinstance(policy, Policy):
            env_info.policy_specs[name].check_fits(policy, "the environment", "the policy")
            policies[name] = policy
        else:
            raise UsageError(f"policy must be an es.Policy or a name such as mlp:64,64, got {validation.shown(policy)}")
    return policies


def _settings_for(network: str, written: Flat) -> Settings:
    """What the user wrote, over the defaults that a run has for this network."""
    return validate({"policy": network, **defaults_for_policy(network), **written})
