"""A value that moves from a first to a final size over a set time, and then stays there."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

ScheduleShape = Literal["exponential", "linear", "cosine"]
SCHEDULE_SHAPES: tuple[str, ...] = get_args(ScheduleShape)


@dataclass(frozen=True)
class Schedule:
    """Moves from `first` to `final`. The unit of time is the caller's: generations, or sampled steps."""

    first: float
    final: float
    duration: int
    shape: str

    def at(self, time: int) -> float:
        if time >= self.duration:
            return self.final
        progress = time / self.duration
        if self.shape == "linear":
            return self.first * (1 - progress) + self.final * progress
        if self.shape == "cosine":
            return self.final + (self.first - self.final) * (1 + math.cos(math.pi * progress)) / 2
        return float(self.first ** (1 - progress) * self.final**progress)
