"""What each rank keeps between rollout jobs."""

from typing import Any, Protocol

from es_engine.rollouts.runners.base import Runner, RunnerSpec
from es_engine.rollouts.runners.choice import RUNNERS


class RankJob(Protocol):
    def run(self, worker: "RolloutWorker", start: int, stop: int) -> Any: ...


class RolloutWorker:
    """Keeps a rank's runners between jobs."""

    def __init__(self, runner_spec: RunnerSpec) -> None:
        self.runner_spec = runner_spec
        self._runners: dict[str, Runner] = {}

    def __call__(self, job: RankJob, start: int, stop: int) -> Any:
        return job.run(self, start, stop)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.runner_spec,)

    def warm(self, job: RankJob) -> None:
        if hasattr(job, "warm"):
            job.warm(self)

    def runner(self, name: str, kind: type[Runner] | None = None) -> Runner:
        if name not in self._runners:
            self._runners[name] = (kind or RUNNERS[name])(self.runner_spec)
        return self._runners[name]

    def close(self) -> None:
        while self._runners:
            self._runners.popitem()[1].close()
