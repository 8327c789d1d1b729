"""What `Evaluator.evaluate` returns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from es_engine.arrays import Array
from es_engine.policies.filter import ObservationFilter
from es_engine.rollouts.job import RolloutJob
from es_engine.rollouts.results import EpisodeResults


@dataclass(frozen=True, eq=False, repr=False)
class BatchResults:
    """Each array has an entry for each row of weights: the mean over that row's episodes.

    If any of them failed, the row's numbers are NaN, apart from its length.
    """

    returns: Array
    fitness: Array  # what `es.train` would tell its optimizer
    lengths: Array
    failed: Array
    last_observation: Array  # flat, and before the filter
    mean_observation: Array
    moments: list[Array]  # for each policy's filter, of the episodes that did not fail

    @classmethod
    def of(cls, episodes: EpisodeResults, fitness: Array, job: RolloutJob) -> "BatchResults":
        """The job must have kept the moments of all episodes."""
        shape = (len(job.plan), job.repeats)
        failed = np.asarray(episodes.failed.reshape(shape).any(axis=1))

        def by_row(values: Array) -> Array:
            means: Array = values.reshape(shape + values.shape[1:]).sum(axis=1) / job.repeats
            means[failed] = np.nan
            return means

        inputs = len(job.options.filters[0].mean)
        mean_observation = np.zeros((len(episodes), inputs))
        mean_observation[~episodes.failed] = episodes.moments[0][:, 1 : 1 + inputs]
        last_observation = episodes.behaviours if episodes.behaviours.size else np.zeros_like(mean_observation)

        steps = episodes.lengths.reshape(shape).sum(axis=1)
        return cls(
            returns=by_row(episodes.returns),
            fitness=fitness,
            lengths=steps.astype(np.int64) if job.repeats == 1 else steps / job.repeats,
            failed=failed,
            last_observation=by_row(last_observation),
            mean_observation=by_row(mean_observation),
            moments=episodes.moments,
        )

    def fits(self, filters: Sequence[ObservationFilter]) -> bool:
        """Whether the observations are those of these filters."""
        return [rows.shape[1] for rows in self.moments] == [len(each.moments) for each in filters]

    def __len__(self) -> int:
        return len(self.returns)

    def __repr__(self) -> str:
        text = f"<results of {len(self):,} rows"
        if not self.failed.all():
            text += f": returns from {np.nanmin(self.returns):,.6g} to {np.nanmax(self.returns):,.6g}"
        return text + (f", {self.failed.sum():,} failed>" if self.failed.any() else ">")
