"""The facts about an environment that `inspect_env` finds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from es_engine.policies.architecture import Architecture
from es_engine.policies.policy import Policy
from es_engine.rollouts.envs.policy_specs import PolicySpec


@dataclass(frozen=True)
class EnvInfo:
    """An environment's spaces and limit, and the runner that it needs."""

    policy_specs: dict[str, PolicySpec]  # by the name of the policy
    step_limit: int | None  # the environment's own
    runner: str  # the name of the runner that steps the environment itself
    fallback_reason: str | None  # why the compiled runner cannot be used, or None if it can
    slots: int = 1  # of a vector environment
    is_robot: bool = False  # whether it is a single environment that MuJoCo simulates

    def architectures_for(self, policies: Mapping[str, Policy]) -> dict[str, Architecture]:
        """The architectures of existing policies, each with the agents that it controls in this environment."""
        return {
            name: replace(policies[name].architecture, agents=policy_spec.agents)
            for name, policy_spec in self.policy_specs.items()
        }
