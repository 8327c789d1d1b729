"""One of Gymnasium's MuJoCo tasks as a program for the simulator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from es_engine.rollouts.simd.agreement import random_steps, simulated_results
from es_engine.rollouts.simd.base import ComparedSteps, SimdTaskBase, check_support
from es_engine.rollouts.tasks import NotCompiled, compiled_task
from es_engine.rollouts.tasks.robot import Description, Read, RobotTask, addresses
from es_native.physics.fields import FIELDS
from es_native.physics.program import Program
from es_native.physics.simulator import SIMD_ROBOTICS, Simulator
from es_native.physics.task import Probe, ProbeSource, RewardTerm, TaskSpec
from es_native.physics.tracing import Kind


class SimdTask(SimdTaskBase):
    """The observation, the reward and the ending are part of the program."""

    dynamics = SIMD_ROBOTICS

    def __init__(self, env: Any, precision: Kind = Kind.SINGLE) -> None:
        task = compiled_task(env)
        if not isinstance(task, RobotTask):
            raise NotCompiled("this is not a MuJoCo task")
        from es_engine.rollouts.simd.model import read_model  # This imports MuJoCo, which other tasks must not need.

        robot = env.unwrapped
        description = task.description
        check_support(robot.model)
        if not description.start:
            raise NotCompiled("only Gymnasium can draw this task's starts")

        self._sources = _sources_by_address(robot.data)
        self._start = list(description.start)
        task_spec = self._task_spec(description, int(robot.frame_skip))
        self.program = Program(read_model(robot.model), task_spec, precision)

    def simulator(self, count: int, width: int) -> Simulator:
        return Simulator(self.program, self._start, count, width)

    def test_steps(self, env: Any, count: int, width: int) -> ComparedSteps:
        from es_engine.rollouts.simd.solver_cap import with_converged_solver

        robot = env.unwrapped
        own_model = robot.model
        robot.model = with_converged_solver(own_model)
        try:
            steps = random_steps(env, count)
        finally:
            robot.model = own_model
        return ComparedSteps(simulated_results(self, steps, width), steps.results)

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
