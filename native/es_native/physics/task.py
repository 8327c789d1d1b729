"""A task's observation, reward and ending, as functions of the simulator's arrays.

Probes and reward terms mean the same as in `es_native.tasks.robot`, which evaluates them on MuJoCo itself.
"""

from dataclasses import dataclass
from typing import Any

from es_native.physics.elementary import clip, sine_and_cosine
from es_native.physics.model import FloatRange
from es_native.physics.spatial import TracedArray
from es_native.physics.tracing import Variable, sqrt, where
from es_native.tasks.robot import CHANGE, NORM, PLAIN, SINE, SQUARES

ProbeSource = tuple[str, int] | float  # a field and a flat index into it, or a constant
FieldArrays = dict[str, TracedArray]  # by their names in `es_native.physics.fields`


@dataclass(frozen=True)
class Probe:
    """One number that a task reads: clip(function(source - minus), *bounds)."""

    source: ProbeSource
    minus: ProbeSource
    function: int
    bounds: FloatRange
    weight: float  # in its reward term


@dataclass(frozen=True)
class RewardTerm:
    """A part of the reward: scale × clip(x, *bounds), where `kind` says how x follows from the weighted probes."""

    kind: int
    probes: tuple[Probe, ...]
    scale: float
    bounds: FloatRange


@dataclass(frozen=True)
class TaskSpec:
    """The rules of a task, as constants."""

    frame_skip: int
    observation: tuple[Probe, ...]
    terms: tuple[RewardTerm, ...]
    health: tuple[Probe, ...]  # each must stay strictly inside its bounds
    healthy_reward: float
    constant_reward: float
    terminates: bool  # when unhealthy

    def entries_read(self, field: str) -> set[int]:
        """The flat indices at which the task reads a field."""
        probes = [*self.observation, *self.health, *(probe for term in self.terms for probe in term.probes)]
        sources = [source for probe in probes for source in (probe.source, probe.minus)]
        return {source[1] for source in sources if isinstance(source, tuple) and source[0] == field}


def observation(task: TaskSpec, fields: FieldArrays) -> list[Any]:
    return [_read(probe, fields) for probe in task.observation]


def is_healthy(task: TaskSpec, fields: FieldArrays) -> Any:
    healthy: Any = True
    for probe in task.health:
        value = _look_up(probe.source, fields)
        low, high = probe.bounds
        healthy = healthy & (value > low) & (value < high)
    return healthy


def reward(task: TaskSpec, fields: FieldArrays, earlier_sums: list[Variable]) -> Any:
    """A term that measures a change keeps its sum from step to step, in its entry of `earlier_sums`."""
    total = task.constant_reward + where(is_healthy(task, fields), task.healthy_reward, 0.0)
    for term, earlier in zip(task.terms, earlier_sums, strict=True):
        x: Any = 0.0
        for probe in term.probes:
            value = _read(probe, fields)
            if term.kind in (SQUARES, NORM):
                value = value * value
            x = x + probe.weight * value
        if term.kind == NORM:
            x = sqrt(x)
        if term.kind == CHANGE:
            before = earlier.get()
            earlier.set(x)
            x = x - before
        total = total + term.scale * clip(x, *term.bounds)
    return total


def _read(probe: Probe, fields: FieldArrays) -> Any:
    value = _look_up(probe.source, fields) - _look_up(probe.minus, fields)
    if probe.function != PLAIN:
        sine, cosine = sine_and_cosine(value)
        value = sine if probe.function == SINE else cosine
    return clip(value, *probe.bounds)


def _look_up(source: ProbeSource, fields: FieldArrays) -> Any:
    if isinstance(source, float):
        return source
    name, index = source
    return fields[name].flat[index]
