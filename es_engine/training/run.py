"""A run as callbacks and the caller of `train` see it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from es_engine.policies.policy_set import PolicySet
from es_engine.rollouts.evaluation import Evaluation
from es_engine.search.metrics_reader import MetricsReader
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree


class Run:
    """What was trained, and how it went. docs/experiments.md lists the attributes."""

    def __init__(self, folder: Path, settings: Tree, current: Callable[[], PolicySet]) -> None:
        self.folder = folder
        self.settings = settings
        self.finished = False  # a stop of the settings was reached
        self.reason: str | None = None  # why it ended
        self.closing: Evaluation | None = None  # of `policy`, in the environment itself
        self._latest: Metrics = {}
        self._best: PolicySet | None = None
        self._current: Callable[[], PolicySet] | PolicySet = current
        self._reader = MetricsReader(folder.absolute())
        self._stopping = False
        self._short_of_target: Evaluation | None = None  # a confirmation that failed, until the display has told of it

    @property
    def generation(self) -> int:
        return int(self._latest.get("generation", 0))

    @property
    def latest(self) -> Mapping[str, Any]:
        """The last generation's line of metrics."""
        return MappingProxyType(self._latest)

    @property
    def metrics(self) -> list[Metrics]:
        """Every line of metrics, those before a resume included."""
        return list(self._reader.read() if len(self._reader.lines) < self.generation else self._reader.lines)

    @property
    def policy(self) -> Any:
        """A copy of the best evaluated policy, or of the latest one before any evaluation."""
        return self.centre if self._best is None else self._best.at(self._best.weights, self._best.filters).for_users()

    @property
    def centre(self) -> Any:
        """A copy of the latest policy."""
        policies = self._current if isinstance(self._current, PolicySet) else self._current()
        return policies.at(policies.weights, policies.filters).for_users()

    @property
    def eval_return(self) -> float | None:
        """The mean return of the closing evaluation, once there is one."""
        return self.closing.mean if self.closing else None

    def stop(self) -> None:
        """End the run after this generation. It can be resumed."""
        self._stopping = True

    def __fspath__(self) -> str:
        """A run stands for its folder wherever a path is taken."""
        return str(self.folder)

    def __repr__(self) -> str:
        return f"<Run {str(self.folder)!r} at generation {self.generation:,}: {self.reason or 'running'}>"
