"""The settings under [rollout]."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Interval

from es_engine.errors import UsageError

DEFAULT_STEP_LIMIT = 10_000  # for an environment that has no limit of its own
MOST_STEPS = 10**15
NO_CLIP = (-math.inf, math.inf)
StepCount = Annotated[int, Interval(ge=0, le=MOST_STEPS)]


@dataclass(frozen=True)
class RolloutSettings:
    """How episodes are run and scored. The names of the fields are those that users type."""

    max_steps: StepCount = 0
    """The most steps of an episode. With 0 it is the environment's own limit, or 10,000 if that has none."""

    first_max_steps: StepCount = 0
    """The most steps of a training episode at the start of the run. 0 means the full limit from the start."""

    growth_steps: StepCount = 0
    """The training steps over which the limit grows from `first_max_steps` to the full limit."""

    reward_shift: Annotated[float, Interval(ge=-1e100, le=1e100)] = 0.0
    """A number that training subtracts from each reward, for example to remove a bonus for staying alive."""

    reward_clip: tuple[float, float] = NO_CLIP
    """The low and the high to which training clips each reward. One number x means from -x to x."""

    episodes: Annotated[int, Interval(ge=1, le=100_000)] = 1
    """The episodes for each candidate."""

    combine: Literal["mean", "min"] = "mean"
    """How a candidate's episodes are combined into its fitness."""

    shared_seed: bool = False
    """Whether all candidates of a generation get the same reset seeds."""

    min_steps: StepCount = 0
    """The population grows until a generation has at least this many steps."""

    behaviour: str = ""
    """For novelty search: `module:function` of the environment and the last observation. Empty means the latter."""

    timeout: Annotated[float, Interval(ge=0, le=1e8)] = 0.0
    """The most seconds that an episode may take. 0 means no limit."""

    on_error: Literal["stop", "fail"] = "stop"
    """What an exception, a time-out or a crash in an episode does: it stops the run, or it fails that episode."""

    def __post_init__(self) -> None:
        if bool(self.first_max_steps) != bool(self.growth_steps):
            raise UsageError("rollout.first_max_steps and rollout.growth_steps go together; give both, or 0 for both")

    def limit(self, env_limit: int | None) -> int:
        """The most steps of an episode, given the environment's own limit."""
        limits = [steps for steps in (self.max_steps, env_limit) if steps]
        return min(limits, default=DEFAULT_STEP_LIMIT)

    def training_limit(self, limit: int, timesteps: int) -> int:
        """The most steps of a training episode, after `timesteps` training steps. It grows evenly up to `limit`."""
        if timesteps >= self.growth_steps:
            return limit
        growth = (limit - self.first_max_steps) * timesteps // self.growth_steps
        return min(limit, self.first_max_steps + growth)
