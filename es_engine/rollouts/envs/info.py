"""What one look at an environment shows."""

from dataclasses import dataclass

from es_engine.rollouts.envs.policy_specs import PolicySpec


@dataclass(frozen=True)
class EnvInfo:
    """What one look at the environment shows."""

    policy_specs: dict[str, PolicySpec]  # by the name of the policy
    step_limit: int | None
    runner: str  # the one that steps the environment itself
    fallback_reason: str | None  # to the compiled runner
    slots: int = 1
    is_robot: bool = False  # MuJoCo simulates it
