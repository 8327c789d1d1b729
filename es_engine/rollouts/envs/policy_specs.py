"""Which policy controls which agents of an environment."""

import fnmatch
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from es_engine.errors import UsageError, unknown
from es_engine.policies.policy import DEFAULT_POLICY, Policy
from es_engine.policies.spaces import Space


@dataclass(frozen=True)
class PolicySpec:
    """What an environment needs from one policy: its spaces, and the agents that it controls."""

    observation_space: Space
    action_space: Space
    agents: tuple[str, ...] = ()  # empty unless the environment is PettingZoo's

    def check_fits(self, policy: Policy, env_name: str, policy_name: str) -> None:
        """Refuse a policy that was made for other spaces. The two names are for the message."""
        for kind in ("observation_space", "action_space"):
            needed = getattr(self, kind)
            own = getattr(policy, kind)
            if needed != own:
                raise UsageError(f"the {kind} of {env_name} is {needed}, and {policy_name}'s is {own}")


class _AgentSpaces(NamedTuple):
    """The two spaces of one agent."""

    observation: Space
    action: Space


def assign_policies(env: Any, mapping: Mapping[str, Any]) -> dict[str, PolicySpec]:
    """The policies that a PettingZoo environment needs, by name. `mapping` is the setting `agents`."""
    spaces = _spaces_by_agent(env)
    groups = _group_by_mapping(list(spaces), mapping) if mapping else _group_by_spaces(spaces)
    policy_specs = {}
    for policy, agents in groups.items():
        first, *others = agents
        for other in others:
            _check_same_spaces(policy, first, other, spaces)
        policy_specs[policy] = PolicySpec(spaces[first].observation, spaces[first].action, tuple(agents))
    return policy_specs


def _spaces_by_agent(env: Any) -> dict[str, _AgentSpaces]:
    agents = list(getattr(env, "possible_agents", ()))
    spaces = {str(agent): _AgentSpaces(env.observation_space(agent), env.action_space(agent)) for agent in agents}
    if not spaces or len(spaces) < len(agents):
        raise UsageError(f"the environment must list its agents, each once, in possible_agents; got {agents!r:.200}")
    return spaces


def _check_same_spaces(policy: str, first: str, other: str, spaces: dict[str, _AgentSpaces]) -> None:
    for kind in ("observation", "action"):
        first_space = getattr(spaces[first], kind)
        other_space = getattr(spaces[other], kind)
        if first_space != other_space:
            raise UsageError(
                f"{first} and {other} cannot share the policy {policy!r}: their {kind} spaces are {first_space} "
                f"and {other_space}. Give them different policies under `agents`"
            )


def _group_by_spaces(spaces: dict[str, _AgentSpaces]) -> dict[str, list[str]]:
    """Agents with equal spaces get one policy. The policy of `hare_0` and `hare_1` is named `hare`."""
    groups: dict[str, list[str]] = {}  # by the first agent of the group
    for agent in spaces:
        first_alike = next((first for first in groups if spaces[first] == spaces[agent]), agent)
        groups.setdefault(first_alike, []).append(agent)
    if len(groups) == 1:
        return {DEFAULT_POLICY: list(spaces)}
    short_names = [first.rstrip("0123456789").rstrip("_- ") for first in groups]
    are_distinct = len(set(short_names)) == len(short_names)
    if all(short_names) and are_distinct:
        return dict(zip(short_names, groups.values(), strict=True))
    return groups


def _group_by_mapping(agents: list[str], mapping: Mapping[str, Any]) -> dict[str, list[str]]:
    for pattern, policy in mapping.items():
        is_name = isinstance(policy, str) and policy.strip() != "" and policy.isprintable()
        if not is_name:
            raise UsageError(f"agents.{pattern} must be a name for the policy, such as 'red', got {policy!r:.80}")
        if pattern not in agents and not any(fnmatch.fnmatchcase(agent, pattern) for agent in agents):
            raise unknown("agent", pattern, agents)
    groups: dict[str, list[str]] = {}
    for agent in agents:
        groups.setdefault(_policy_of(agent, mapping), []).append(agent)
    return groups


def _policy_of(agent: str, mapping: Mapping[str, str]) -> str:
    """The agent's own name decides, or else the longest pattern that matches. The order of the table means nothing."""
    if agent in mapping:
        return mapping[agent]
    matching = [pattern for pattern in mapping if fnmatch.fnmatchcase(agent, pattern)]
    if not matching:
        raise UsageError(f"`agents` gives {agent} no policy; add it, or add '*' for all the other agents")
    greatest_length = max(len(pattern) for pattern in matching)
    longest = [pattern for pattern in matching if len(pattern) == greatest_length]
    if len({mapping[pattern] for pattern in longest}) > 1:
        raise UsageError(f"`agents` gives {agent} several policies, by {sorted(longest)}; name it in full")
    return mapping[longest[0]]
