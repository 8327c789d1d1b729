"""Optimizers that estimate a gradient from mirrored pairs, and follow it with a step rule."""

import math
from typing import Any, ClassVar

from es_engine import validation
from es_engine.arrays import Array
from es_engine.errors import UsageError
from es_engine.optimizers.base import Start
from es_engine.optimizers.options import forwards_options
from es_engine.optimizers.schedules import SCHEDULE_SHAPES, Schedule
from es_engine.optimizers.shaping import SHAPINGS
from es_engine.optimizers.step_rules import SGD, Adam, ClipUp, StepRule
from es_engine.optimizers.table import TableOptimizer
from es_engine.storage.records import Stored

_DEFAULT_SPEED_RATIO = 2.0  # ClipUp's speed limit, divided by its learning rate
_WIDTH_PER_SIGMA = 10  # in a box that is narrower than the given sigma


class GradientOptimizer(TableOptimizer):
    """The base of OpenAI-ES, ARS and PGPE. It holds the fitness shaping, step rule, weight decay and schedules."""

    mirrored = True
    can_grow = True
    stored: ClassVar[Stored] = {"learning_rate": "learning_rate", "_rule": "_rule"}

    @forwards_options
    def __init__(
        self,
        x0: Start,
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
        if self.bounds is not None and 0 < self.bounds.width.max() < self.sigma:  # candidates would lie in the corners
            self.sigma = float(self.bounds.width.max()) / _WIDTH_PER_SIGMA
        shaping = validation.choice("shaping", shaping, SHAPINGS)
        step_rule = validation.choice("step_rule", step_rule, ("adam", "sgd", "clipup"))
        momentum = validation.between("momentum", momentum, 0, 0.9999)
        if max_speed is not None:
            max_speed = validation.positive("max_speed", max_speed)
        if learning_rate is None:
            if step_rule == "clipup" and max_speed is not None:
                learning_rate = max_speed / _DEFAULT_SPEED_RATIO
            else:
                learning_rate = self._default_learning_rate(step_rule)
        self.learning_rate = validation.positive("learning_rate", learning_rate)
        self.weight_decay = validation.between("weight_decay", weight_decay, 0, validation.LARGEST)
        self._shape = SHAPINGS[shaping]
        self._rule = self._make_step_rule(step_rule, momentum, max_speed)
        self._record_options(learning_rate=self.learning_rate, shaping=shaping, step_rule=step_rule, momentum=momentum)

        self._schedules: dict[str, Schedule] = {}  # by the attribute that each one moves
        self._schedule_shape = validation.choice("schedule", schedule, SCHEDULE_SHAPES)
        if schedule_generations is not None:
            schedule_generations = validation.whole("schedule_generations", schedule_generations, 1, 10**12)
        self._schedule_generations = schedule_generations
        self._record_options(schedule=self._schedule_shape, schedule_generations=schedule_generations)
        self._add_schedule("learning_rate", learning_rate_final)

    def _make_step_rule(self, name: str, momentum: float, max_speed: float | None) -> StepRule:
        if name == "adam":
            return Adam(self.dimension, momentum)
        if name == "sgd":
            return SGD(self.dimension, momentum)
        speed_ratio = _DEFAULT_SPEED_RATIO if max_speed is None else max_speed / self.learning_rate
        return ClipUp(self.dimension, momentum, speed_ratio)

    def _default_learning_rate(self, step_rule: str) -> float:
        """In proportion to sigma. ClipUp's makes the search radius 15 times the speed limit, as its authors advise."""
        factors = {"adam": 0.2, "sgd": 1.0, "clipup": math.sqrt(self.dimension) / 30}
        return self.sigma * factors[step_rule]

    def _add_schedule(self, name: str, final: float | None) -> None:
        """Move the attribute `name` to `final` over `schedule_generations`. Without `final`, it stays."""
        if final is None:
            return
        final = validation.positive(f"{name}_final", final)
        if self._schedule_generations is None:
            raise UsageError(f"{name}_final needs schedule_generations: the number of generations in which to reach it")
        first = getattr(self, name)
        self._schedules[name] = Schedule(first, final, self._schedule_generations, self._schedule_shape)

    def _ascend(self, gradient: Array) -> None:
        """Take one step of the rule. `gradient` is overwritten."""
        # Ties give a zero gradient. Decay alone would wipe out the weights, as Adam and ClipUp ignore its small size.
        if self.weight_decay and (_is_nonzero(gradient) or self._revision == 1):
            gradient -= self.weight_decay * self.centre
        if _is_nonzero(gradient):
            self.centre += self._rule.step(gradient, self.learning_rate)

    def _end_generation(self) -> None:
        super()._end_generation()
        for name, schedule in self._schedules.items():
            setattr(self, name, schedule.at(self.generation))


def _is_nonzero(vector: Array) -> bool:
    return bool(vector[0] or vector.any())  # the first entry usually decides, which saves a pass over the rest
