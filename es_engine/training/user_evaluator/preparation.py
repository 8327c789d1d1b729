"""From an `Evaluator`'s arguments to its settings and its problem, by the steps that `es.train` takes."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from es_engine.errors import UsageError
from es_engine.importing import forget_edited_modules
from es_engine.policies.policy import DEFAULT_POLICY, Policy
from es_engine.policies.policy_set import PolicySet
from es_engine.rollouts.inspection import inspect_env
from es_engine.rollouts.simd.choice import announce_on_stderr
from es_engine.training.config.layers import DEFAULT, ConfigLayer
from es_engine.training.config.parse import Request, read_request
from es_engine.training.config.resolve import resolve_new
from es_engine.training.config.schema import Settings
from es_engine.training.init_policies import init_policies
from es_engine.training.preparation import new_env_factory, with_warm_start_path
from es_engine.training.problem import Problem, check_spaces, fastest_problem

_OF_THE_POLICY = ("policy", "warm_start", "network", "actions", "filter")
_OF_THE_EPISODES = ("env", "env_args", "wrappers", "agents", "rollout", "physics", "compile", "seed")
_OF_THE_SEARCH = ("rollout.first_max_steps", "rollout.growth_steps", "rollout.min_steps", "rollout.behaviour")
_NOT_TAKEN = (*_OF_THE_SEARCH, "filter.share", "out", "max_time", "overwrite")
# The algorithm only stands for the default of a linear policy. With one seed, a row's place does not matter.
_DEFAULTS = ConfigLayer.of({"preset": "none", "algorithm": "ars", "rollout.shared_seed": True}, DEFAULT)


def prepare_evaluator(env: Any, policy: Any, keywords: Mapping[str, Any]) -> tuple[Settings, Problem, PolicySet]:
    """The policies are the user's. Those of the problem act alike, but always measure their observations."""
    forget_edited_modules()
    given = _as_policy_set(policy)
    if given is not None and not keywords.get("agents"):
        keywords = {**keywords, "agents": given.agents}
    request = read_request(None, {**keywords, "env": env, "policy": policy if given is None else None})
    _check_keys(request, keywords, has_policy=given is not None)
    request = dataclasses.replace(request, file=_DEFAULTS)
    resolved = resolve_new(request)
    settings = resolved.settings
    env_factory = new_env_factory(request, resolved)
    try:
        env_info = inspect_env(env_factory)
        if given is None:
            model = request.objects.get("policy")
            policies = init_policies(with_warm_start_path(settings, request), env_factory, env_info, model)
        else:
            check_spaces(given, env_info, env_factory.name)
            policies = given.at(given.weights, given.filters)
            settings = dataclasses.replace(settings, policy=next(iter(given.values())).architecture.network.name)
        measuring = PolicySet({name: _measuring(each) for name, each in policies.items()})
        announce = None if request.quiet else announce_on_stderr
        return settings, fastest_problem(measuring, settings, env_factory, env_info, announce), policies
    except BaseException:
        env_factory.shared.close()
        raise


def _as_policy_set(policy: Any) -> PolicySet | None:
    if isinstance(policy, Policy):
        return PolicySet({DEFAULT_POLICY: policy})
    return policy if isinstance(policy, PolicySet) else None


def _check_keys(request: Request, keywords: Mapping[str, Any], has_policy: bool) -> None:
    if "env" not in request.flags and "warm_start" not in request.flags:
        raise UsageError('an evaluator needs an environment, as in es.Evaluator("Hopper-v5"), or a warm_start')
    for key in [*request.flags, *(key for key in keywords if key in _NOT_TAKEN)]:
        table = key.partition(".")[0]
        if key in _NOT_TAKEN or table not in (*_OF_THE_POLICY, *_OF_THE_EPISODES):
            raise UsageError(f"{key} belongs to the search of es.train, and an evaluator does not take it")
        if has_policy and table in _OF_THE_POLICY and key != "actions.noise":
            raise UsageError(f"{key} cannot go with an es.Policy, which keeps its own network, filter and actions")


def _measuring(policy: Policy) -> Policy:
    """The kernels measure observations only for a filter. One that has seen nothing and has no clip changes nothing."""
    architecture = policy.architecture
    if architecture.filter.enabled:
        return policy
    neutral = dataclasses.replace(architecture.filter, enabled=True, clip=math.inf)
    return Policy(dataclasses.replace(architecture, filter=neutral), policy.weights)
