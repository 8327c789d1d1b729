"""A Gymnasium task as a program for the simulator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from es_engine.rollouts.tasks import NotCompiled, compiled_task
from es_engine.rollouts.tasks.robot import Read, RobotTask, addresses
from es_native.physics.compiler import this_processor
from es_native.physics.fields import FIELDS
from es_native.physics.program import Program
from es_native.physics.simulator import Simulator
from es_native.physics.task import Probe, ProbeSource, RewardTerm, TaskSpec
from es_native.physics.tracing import Kind


class SimdTask:
    """Raises `NotCompiled`, with the reason, unless the simulator can stand in for the environment."""

    def __init__(self, env: Any, precision: Kind = Kind.SINGLE) -> None:
        task = compiled_task(env)
        if not isinstance(task, RobotTask):
            raise NotCompiled("this is not a MuJoCo task")
        if not this_processor().is_supported:
            raise NotCompiled("this processor has neither AVX2 nor NEON")
        from es_engine.rollouts.simd.model import read_model  # these two import MuJoCo
        from es_engine.rollouts.simd.support import missing_features

        robot, description = env.unwrapped, task.description
        if lacking := missing_features(robot.model):
            raise NotCompiled(f"the model has {', '.join(lacking)}")
        if not description.start:
            raise NotCompiled("only Gymnasium can draw this task's starts")

        self._sources = {
            address: (name, index)
            for name in FIELDS
            for index, address in enumerate(addresses(getattr(robot.data, name)))
        }
        terms = [
            RewardTerm(term.kind, self._probes([term.read], term.weights), float(term.scale), _range(term.bounds))
            for term in description.terms
        ]
        rules = TaskSpec(
            frame_skip=int(robot.frame_skip),
            observation=self._probes(description.observation),
            terms=tuple(terms),
            health=self._probes(description.health),
            healthy_reward=float(description.healthy_reward),
            constant_reward=float(description.constant_reward),
            terminates=bool(description.terminates),
        )
        self.program = Program(read_model(robot.model), rules, precision)
        self._start = list(description.start)

    def simulator(self, count: int, width: int) -> Simulator:
        """For `count` robots, in vectors of `width` lanes."""
        return Simulator(self.program, self._start, count, width)

    def _probes(self, reads: Sequence[Read], weights: ArrayLike = 1.0) -> tuple[Probe, ...]:
        probes = []
        for read in reads:
            sources = self._sources_of(read.view)
            subtracted = self._sources_of(np.broadcast_to(read.minus, read.view.shape))
            factors = np.broadcast_to(weights, len(sources)).tolist()
            for source, minus, weight in zip(sources, subtracted, factors, strict=True):
                probes.append(Probe(source, minus, read.function, _range(read.bounds), float(weight)))
        return tuple(probes)

    def _sources_of(self, view: Any) -> list[ProbeSource]:
        """A description holds views into MuJoCo's data, and arrays of constants."""
        entries = zip(addresses(view), view.ravel().tolist(), strict=True)
        return [self._sources.get(address, constant) for address, constant in entries]


def _range(bounds: Sequence[float]) -> tuple[float, float]:
    return float(bounds[0]), float(bounds[1])
