"""The function that the pool calls on each worker."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Protocol, TypeVar, cast

from es_engine.rollouts.runners.base import EnvOwner, Runner, RunnerSpec
from es_engine.rollouts.runners.choice import RUNNERS

SomeRunner = TypeVar("SomeRunner", bound=EnvOwner)


class WorkerJob(Protocol):
    """Anything that can be mapped over a pool that has a `RolloutWorker`. It may also have `warm(worker)`."""

    def run(self, worker: "RolloutWorker", start: int, stop: int) -> Any: ...


class RolloutWorker:
    """Runs the jobs that the master sends, and keeps the runners with their environments between jobs."""

    def __init__(self, runner_spec: RunnerSpec) -> None:
        self.runner_spec = runner_spec
        self.kept: dict[Hashable, Any] = {}  # what a job leaves in this process for later ones, such as a replay shard
        self._runners: dict[tuple[type[EnvOwner], int], EnvOwner] = {}

    def __call__(self, job: WorkerJob, start: int, stop: int) -> Any:
        return job.run(self, start, stop)

    def __reduce__(self) -> tuple[Any, ...]:
        """The runners are not sent: each worker makes its own."""
        return type(self), (self.runner_spec,)

    def warm(self, job: WorkerJob) -> None:
        """The pool calls this before it starts the clock of a map that has a time limit."""
        if hasattr(job, "warm"):
            job.warm(self)

    def runner(self, name: str) -> Runner:
        """The runner of that name in `RUNNERS`."""
        return self.runner_of_class(RUNNERS[name])

    def runner_of_class(self, runner_class: type[SomeRunner], copy: int = 0) -> SomeRunner:
        """The runner is made at its first use. Those of `copy` 0 share one environment, and the others do not."""
        key = (runner_class, copy)
        if key not in self._runners:
            runner_spec = self.runner_spec
            if copy:  # A copy of the factory has a shared environment of its own.
                runner_spec = replace(runner_spec, env_factory=replace(runner_spec.env_factory))
            self._runners[key] = runner_class(runner_spec)
        return cast(SomeRunner, self._runners[key])

    def close(self) -> None:
        self.kept.clear()
        while self._runners:
            _, runner = self._runners.popitem()
            runner.close()
        self.runner_spec.env_factory.shared.close()  # The inspection has made it, even if no runner has used it.
