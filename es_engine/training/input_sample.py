"""A sample of the inputs that a generation's candidates see, for the whitening.

Every runner reports an episode's last observation. So an episode that is cut off at some step gives the observation of
that step, whatever the environment is, and no runner has to keep a trajectory.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from es_engine.cluster import Pool
from es_engine.optimizers.candidates import MatrixPlan
from es_engine.policies.networks import Floats
from es_engine.rollouts.job import RolloutJob
from es_engine.rollouts.runners.base import RunnerSpec
from es_engine.rollouts.seeds import Purpose

_CUTS = 8  # steps at which episodes are cut off
_EPISODES_PER_CUT = 16
_LATEST_CUT = 128  # An input from a later step would cost too many steps.


@dataclass(frozen=True)
class InputSample:
    """Observations after the filter, and what it took to get them."""

    rows: Floats
    steps: int


def sample_inputs(pool: Pool, runner_spec: RunnerSpec, training_job: RolloutJob, mean_length: float) -> InputSample:
    """Run some candidates of `training_job` again, up to steps that are spread evenly over a typical episode."""
    (observation_filter,) = training_job.options.filters
    span = max(1.0, min(mean_length, _LATEST_CUT))
    rows = []
    steps = 0
    for cut in range(_CUTS):
        limit = math.ceil(span * (cut + 0.5) / _CUTS)
        episodes = _cut_job(training_job, cut, limit).map(pool, runner_spec)
        steps += int(episodes.lengths.sum())
        # An episode that ended sooner shows only how episodes end.
        reached_cut = (episodes.lengths == limit) & ~episodes.failed
        rows.append(observation_filter.apply(episodes.behaviours[reached_cut]))
    return InputSample(np.concatenate(rows), steps)


def _cut_job(training_job: RolloutJob, cut: int, limit: int) -> RolloutJob:
    """Each cut has seeds of its own, and candidates of its own as far as the population allows."""
    plan = training_job.plan
    numbers = np.arange(cut * _EPISODES_PER_CUT, (cut + 1) * _EPISODES_PER_CUT) % len(plan)
    weights = np.concatenate([plan.rows(number, number + 1) for number in numbers.tolist()])
    return replace(
        training_job,
        plan=MatrixPlan(weights),
        repeats=1,
        options=replace(training_job.options, limit=limit, behaviours=True),
        purpose=Purpose.WHITENING,
        generation=training_job.generation * _CUTS + cut,
        shared_seed=False,
        filter_fraction=0.0,
    )
