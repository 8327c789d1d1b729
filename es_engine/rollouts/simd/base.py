"""What the runner and the vector environment need of a task on the SIMD simulator."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Any, NamedTuple

from es_engine.arrays import Array
from es_engine.rollouts.tasks.base import KernelTask, NotCompiled
from es_native.physics.compiler import this_processor
from es_native.physics.program import Program
from es_native.physics.simulator import Simulator


class ComparedSteps(NamedTuple):
    """The results of the same steps on the SIMD simulator and on MuJoCo, with a row for each step."""

    found: Array
    expected: Array
    magnitudes: Array | float = 1.0  # of the numbers from which each result is computed; rounding errors grow with it


class SimdTaskBase(KernelTask):
    """The simulator's program for one environment. A constructor raises `NotCompiled` if there can be none."""

    program: Program

    @abstractmethod
    def simulator(self, count: int, width: int) -> Simulator:
        """A simulator for `count` robots, in vectors of `width` lanes."""

    @abstractmethod
    def test_steps(self, env: Any, count: int, width: int) -> ComparedSteps:
        """Random steps, which MuJoCo solves to convergence. Those that it finds unstable are left out."""


def check_support(model: Any, sensors: Collection[int] = ()) -> None:
    """Raise `NotCompiled` unless this processor can simulate the model, and those of its sensors."""
    from es_engine.rollouts.simd.support import (
        missing_features,  # This imports MuJoCo, which other tasks must not need.
    )

    if not this_processor().is_supported:
        raise NotCompiled("this processor has neither AVX2 nor NEON")
    missing = missing_features(model, sensors)
    if missing:
        raise NotCompiled(f"the model has {'; '.join(missing)}", missing)
