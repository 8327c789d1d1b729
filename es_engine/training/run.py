"""A run as the callbacks and the caller of `train` see it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from es_engine.policies.policy_set import PolicySet
from es_engine.rollouts.evaluation import Evaluation
from es_engine.search.run import RunState, SearchRun
from es_engine.storage import Tree


@dataclass
class PolicyRunState(RunState):
    """The loop's record of a training run."""

    best: PolicySet | None = None
    final_evaluation: Evaluation | None = None


class Run(SearchRun):
    """What was trained, and how it went. It also stands for its folder wherever a path is taken."""

    _state: PolicyRunState

    def __init__(
        self, folder: Path, settings: Tree, current: Callable[[], PolicySet], state: PolicyRunState | None = None
    ) -> None:
        """`current` gives the latest policies. They are built only on demand, because that takes time."""
        super().__init__(folder, settings, state or PolicyRunState())
        self._current = current

    @property
    def policy(self) -> Any:
        """A copy of the best evaluated policy, or of the latest one before any evaluation."""
        best = self._state.best
        return self.centre if best is None else self._copy_for_users(best)

    @property
    def centre(self) -> Any:
        """A copy of the latest policy."""
        return self._copy_for_users(self._current())

    @property
    def closing(self) -> Evaluation | None:
        """The final evaluation: of `policy`, in the environment itself, on new seeds. None until the run ends."""
        return self._state.final_evaluation

    @property
    def eval_return(self) -> float | None:
        """The mean return of the final evaluation, once there is one."""
        return None if self.closing is None else self.closing.mean

    def __fspath__(self) -> str:
        return str(self.folder)

    def _copy_for_users(self, policies: PolicySet) -> Any:
        return policies.at(policies.weights, policies.filters).for_users({"settings": self.settings})
