"""The settings under [rollout]."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Interval

from es_engine.errors import UsageError

DEFAULT_STEP_LIMIT = 10_000  # for an environment that has no limit of its own
Steps = Annotated[int, Interval(ge=0, le=10**15)]


@dataclass(frozen=True)
class RolloutSettings:
    max_steps: Steps = 0
    first_max_steps: Steps = 0
    growth_steps: Steps = 0
    reward_shift: Annotated[float, Interval(ge=-1e100, le=1e100)] = 0.0
    reward_clip: tuple[float, float] = (-math.inf, math.inf)
    episodes: Annotated[int, Interval(ge=1, le=100_000)] = 1
    combine: Literal["mean", "min"] = "mean"
    shared_seed: bool = False
    min_steps: Steps = 0
    behaviour: str = ""
    timeout: Annotated[float, Interval(ge=0, le=1e8)] = 0.0
    on_error: Literal["stop", "fail"] = "stop"

    def __post_init__(self) -> None:
        low, high = self.reward_clip
        if not low < high:
            raise UsageError(f"rollout.reward_clip must be [low, high] with low below high, got [{low}, {high}]")
        if bool(self.first_max_steps) != bool(self.growth_steps):
            raise UsageError("rollout.first_max_steps and rollout.growth_steps go together; give both, or 0 for both")

    def limit(self, own: int | None) -> int:
        """The most steps of an episode, given the environment's own limit."""
        return min((steps for steps in (self.max_steps, own) if steps), default=DEFAULT_STEP_LIMIT)

    def training_limit(self, limit: int, timesteps: int) -> int:
        """The most steps of a training episode, after so many training steps."""
        if timesteps >= self.growth_steps:
            return limit
        return min(limit, self.first_max_steps + (limit - self.first_max_steps) * timesteps // self.growth_steps)
