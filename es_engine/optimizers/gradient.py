"""Optimizers that estimate a gradient from mirrored pairs, and follow it with a step rule."""

import math
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from es_engine import validation
from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.optimizers.schedules import SHAPES, Schedule
from es_engine.optimizers.shaping import SHAPINGS
from es_engine.optimizers.step_rules import SGD, Adam, ClipUp, StepRule
from es_engine.optimizers.table import TableOptimizer


class GradientOptimizer(TableOptimizer):
    """Holds the interchangeable parts: fitness shaping, step rule, weight decay and schedules."""

    mirrored = True
    can_grow = True
    saved: ClassVar[tuple[str, ...]] = ("learning_rate", "_rule")

    def __init__(
        self,
        x0: ArrayLike,
        *,
        learning_rate: float | None = None,
        shaping: str = "ranks",
        step_rule: str = "adam",
        momentum: float = 0.9,
        max_speed: float | None = None,
        weight_decay: float = 0.0,
        learning_rate_final: float | None = None,
        schedule_generations: int | None = None,
        schedule: str = "exponential",
        **options: Any,
    ) -> None:
        super().__init__(x0, **options)
        shaping = validation.choice("shaping", shaping, SHAPINGS)
        step_rule = validation.choice("step_rule", step_rule, ("adam", "sgd", "clipup"))
        momentum = validation.between("momentum", momentum, 0, 0.9999)
        speed = None if max_speed is None else validation.positive("max_speed", max_speed)
        if learning_rate is None:
            learning_rate = speed / 2 if speed and step_rule == "clipup" else self._default_learning_rate(step_rule)
        self.learning_rate = validation.positive("learning_rate", learning_rate)
        self.weight_decay = validation.between("weight_decay", weight_decay, 0, validation.LARGEST)
        self._shape = SHAPINGS[shaping]
        self._rule: StepRule
        if step_rule == "clipup":
            self._rule = ClipUp(self.dimension, momentum, speed / self.learning_rate if speed else 2.0)
        else:
            self._rule = (Adam if step_rule == "adam" else SGD)(self.dimension, momentum)
        self._resolved(learning_rate=self.learning_rate, shaping=shaping, step_rule=step_rule, momentum=momentum)

        self._schedules: dict[str, Schedule] = {}
        self._schedule_shape = validation.choice("schedule", schedule, SHAPES)
        self._horizon = schedule_generations
        if schedule_generations is not None:
            self._horizon = validation.whole("schedule_generations", schedule_generations, 1, 10**12)
        self._resolved(schedule=self._schedule_shape, schedule_generations=self._horizon)
        self._schedule("learning_rate", learning_rate_final)

    def _default_learning_rate(self, step_rule: str) -> float:
        """In proportion to sigma. ClipUp's makes the search radius 15 times the speed limit, as its authors advise."""
        return self.sigma * {"adam": 0.2, "sgd": 1.0, "clipup": math.sqrt(self.dimension) / 30}[step_rule]

    def _schedule(self, name: str, final: float | None) -> None:
        """Move the attribute `name` to `final` over the schedule's horizon."""
        if final is None:
            return
        final = validation.positive(f"{name}_final", final)
        if self._horizon is None:
            raise UsageError(f"{name}_final needs schedule_generations: the number of generations in which to reach it")
        self._schedules[name] = Schedule(getattr(self, name), final, self._horizon, self._schedule_shape)

    def _ascend(self, gradient: Array) -> None:
        """Take one step of the rule. `gradient` is overwritten."""
        if self.weight_decay:
            gradient -= self.weight_decay * self.centre
        if gradient[0] or gradient.any():  # equal scores point nowhere
            self.centre += self._rule.step(gradient, self.learning_rate)

    def _end_generation(self) -> None:
        super()._end_generation()
        for name, schedule in self._schedules.items():
            setattr(self, name, schedule.at(self.generation))
