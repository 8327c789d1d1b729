"""What `--algorithm` may name, and the trainer that each name stands for."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from es_engine import validation
from es_engine.optimizers import ALGORITHMS, optimizer_class, option_names
from es_engine.references import reference_to
from es_engine.rl.registry import LEARNERS
from es_engine.training.config.schema import Flat, Settings
from es_engine.training.evolution import Evolution
from es_engine.training.problem import Problem
from es_engine.training.trainer import PolicyTrainer


@dataclass(frozen=True)
class Algorithm:
    name: str
    defaults: Flat  # workable on any environment
    options: list[str]  # the keys that it takes under [optimizer]
    trainer: Callable[[Problem, Settings], PolicyTrainer]
    is_learner: bool = False


def find_algorithm(given: Any) -> Algorithm:
    """From a name in any letter case, `module:Class`, or the class itself."""
    if isinstance(given, str) and ":" not in given:
        given = validation.choice("algorithm", given, [*ALGORITHMS, *LEARNERS])
        if learner := LEARNERS.get(given):
            options = [field.name for field in dataclasses.fields(learner.options)]
            return Algorithm(given, learner.defaults, options, learner.make, is_learner=True)
    cls = optimizer_class(given)
    known = [name for name in ALGORITHMS if optimizer_class(name) is cls]
    name = known[0] if known else given if isinstance(given, str) else reference_to(cls)
    defaults = {f"optimizer.{key}": value for key, value in cls.training_defaults.items()}
    return Algorithm(
        name, {"policy": cls.default_policy, **defaults}, option_names(cls), functools.partial(Evolution, cls)
    )
