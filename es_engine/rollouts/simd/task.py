"""A Gymnasium task as a program for the simulator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from es_engine.rollouts.tasks import NotCompiled, compiled_task
from es_engine.rollouts.tasks.robot import Description, Read, RobotTask, addresses
from es_native.physics.compiler import this_processor
from es_native.physics.fields import FIELDS
from es_native.physics.program import Program
from es_native.physics.simulator import Simulator
from es_native.physics.task import Probe, ProbeSource, RewardTerm, TaskSpec
from es_native.physics.tracing import Kind


class SimdTask:
    """The simulator's program for one environment. Raises `NotCompiled`, with the reason, if there can be none."""

    def __init__(self, env: Any, precision: Kind = Kind.SINGLE) -> None:
        task = compiled_task(env)
        if not isinstance(task, RobotTask):
            raise NotCompiled("this is not a MuJoCo task")
        if not this_processor().is_supported:
            raise NotCompiled("this processor has neither AVX2 nor NEON")
        # These two import MuJoCo, which a run on any other task must not need.
        from es_engine.rollouts.simd.model import read_model
        from es_engine.rollouts.simd.support import missing_features

        robot = env.unwrapped
        description = task.description
        missing = missing_features(robot.model)
        if missing:
            raise NotCompiled(f"the model has {', '.join(missing)}")
        if not description.start:
            raise NotCompiled("only Gymnasium can draw this task's starts")

        self._sources = _sources_by_address(robot.data)
        self._start = list(description.start)
        task_spec = self._task_spec(description, int(robot.frame_skip))
        self.program = Program(read_model(robot.model), task_spec, precision)

    def simulator(self, count: int, width: int) -> Simulator:
        """A simulator for `count` robots, in vectors of `width` lanes."""
        return Simulator(self.program, self._start, count, width)

    def _task_spec(self, description: Description, frame_skip: int) -> TaskSpec:
        terms = []
        for term in description.terms:
            probes = self._probes([term.read], term.weights)
            terms.append(RewardTerm(term.kind, probes, float(term.scale), _range(term.bounds)))
        return TaskSpec(
            frame_skip=frame_skip,
            observation=self._probes(description.observation),
            terms=tuple(terms),
            health=self._probes(description.health),
            healthy_reward=float(description.healthy_reward),
            constant_reward=float(description.constant_reward),
            terminates=bool(description.terminates),
        )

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
        """An entry that does not lie in one of MuJoCo's fields is a constant."""
        entries = zip(addresses(view), view.ravel().tolist(), strict=True)
        return [self._sources.get(address, constant) for address, constant in entries]


def _sources_by_address(data: Any) -> dict[int, ProbeSource]:
    """A description holds views into MuJoCo's data. An entry's address tells its field, and its index in the field."""
    sources: dict[int, ProbeSource] = {}
    for name in FIELDS:
        for index, address in enumerate(addresses(getattr(data, name))):
            sources[address] = (name, index)
    return sources


def _range(bounds: Sequence[float]) -> tuple[float, float]:
    return float(bounds[0]), float(bounds[1])
