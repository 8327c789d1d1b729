"""A value that moves from its first to its final size over a set number of generations, and then stays."""

import math
from collections.abc import Callable
from dataclasses import dataclass

SHAPES: dict[str, Callable[[float, float, float], float]] = {
    "exponential": lambda first, final, t: first ** (1 - t) * final**t,
    "linear": lambda first, final, t: first * (1 - t) + final * t,
    "cosine": lambda first, final, t: final + (first - final) * (1 + math.cos(math.pi * t)) / 2,
}


@dataclass(frozen=True)
class Schedule:
    first: float
    final: float
    generations: int
    shape: str

    def at(self, generation: int) -> float:
        """The value after this many generations."""
        if generation >= self.generations:
            return self.final
        return SHAPES[self.shape](self.first, self.final, generation / self.generations)
