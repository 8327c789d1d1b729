"""Which policy plays which agent."""

import fnmatch
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from es_engine.errors import UsageError, unknown
from es_engine.policies.policy_set import DEFAULT_POLICY
from es_engine.policies.spaces import Space

Spaces = tuple[Space, Space]  # of observations, then of actions


@dataclass(frozen=True)
class PolicySpec:
    """The part that one policy plays."""

    observation_space: Space
    action_space: Space
    agents: tuple[str, ...] = ()


def assign_policies(env: Any, mapping: Mapping[str, Any]) -> dict[str, PolicySpec]:
    """The roles in a PettingZoo environment, by policy. `mapping` is the setting `agents`."""
    ids = list(getattr(env, "possible_agents", ()))
    spaces = {str(agent): (env.observation_space(agent), env.action_space(agent)) for agent in ids}
    if not spaces or len(spaces) < len(ids):
        raise UsageError(f"the environment must list its agents, each once, in possible_agents; got {ids!r:.200}")
    policy_specs = {}
    for policy, agents in (_as_mapped(list(spaces), mapping) if mapping else _by_spaces(spaces)).items():
        first = spaces[agents[0]]
        for agent in agents:
            for kind, ours, theirs in zip(("observation", "action"), first, spaces[agent], strict=True):
                if ours != theirs:
                    raise UsageError(
                        f"{agents[0]} and {agent} cannot share the policy {policy!r}: their {kind} spaces are {ours} "
                        f"and {theirs}. Give them different policies under `agents`"
                    )
        policy_specs[policy] = PolicySpec(*first, tuple(agents))
    return policy_specs


def _by_spaces(spaces: dict[str, Spaces]) -> dict[str, list[str]]:
    """Agents with equal spaces share a policy, named as the first of them without its number."""
    groups: list[list[str]] = []
    for agent in spaces:
        if alike := next((group for group in groups if spaces[group[0]] == spaces[agent]), None):
            alike.append(agent)
        else:
            groups.append([agent])
    if len(groups) == 1:
        return {DEFAULT_POLICY: groups[0]}
    stems = [group[0].rstrip("0123456789").rstrip("_- ") for group in groups]
    names = stems if all(stems) and len(set(stems)) == len(stems) else [group[0] for group in groups]
    return dict(zip(names, groups, strict=True))


def _as_mapped(agents: list[str], mapping: Mapping[str, Any]) -> dict[str, list[str]]:
    """An agent's own name decides, or else the longest pattern that fits it. The order of the table means nothing."""
    for pattern, policy in mapping.items():
        if not (isinstance(policy, str) and policy.strip() and policy.isprintable()):
            raise UsageError(f"agents.{pattern} must be a name for the policy, such as 'red', got {policy!r:.80}")
        if pattern not in agents and not any(fnmatch.fnmatchcase(agent, pattern) for agent in agents):
            raise unknown("agent", pattern, agents)
    groups: dict[str, list[str]] = {}
    for agent in agents:
        fitting = [agent] if agent in mapping else [each for each in mapping if fnmatch.fnmatchcase(agent, each)]
        if not fitting:
            raise UsageError(f"`agents` gives {agent} no policy; add it, or add '*' for all the other agents")
        longest = [each for each in fitting if len(each) == max(map(len, fitting))]
        if len({mapping[each] for each in longest}) > 1:
            raise UsageError(f"`agents` gives {agent} several policies, by {sorted(longest)}; name it in full")
        groups.setdefault(mapping[longest[0]], []).append(agent)
    return groups
