"""The search loop as `minimize` runs it."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from es_engine.cluster import Pool
from es_engine.optimizers import Optimizer
from es_engine.optimizers.for_engine import (
    waiting_injections,
)
from es_engine.quantities import counted
from es_engine.search.callbacks import Callback
from es_engine.search.folder import RunFolder
from es_engine.search.function_evolution import FunctionEvolution
from es_engine.search.function_problem import FunctionProblem
from es_engine.search.limits import Ending, Result, Status, make_result
from es_engine.search.loop import SearchLoop
from es_engine.search.optimizer_checkpoint import INJECTED_KEY, STARTED_KEY, checkpoint_tree
from es_engine.search.progress import ProgressBar
from es_engine.search.run import RunState, SearchRun
from es_engine.search.stopping import TIME_LIMIT, StopRequests
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree
from es_engine.storage.config_text import commented_toml_text
from es_engine.user_code import call_user_code


class FunctionRun(SearchRun):
    """The run that the callbacks of `minimize` get."""

    def __init__(self, folder: Path | None, settings: Tree, state: RunState, optimizer: Optimizer) -> None:
        super().__init__(folder, settings, state)
        self.optimizer = optimizer


class FunctionSearch(SearchLoop):
    """Minimises an objective until a limit is reached."""

    totals = ("evaluations",)
    rate_key = "evaluations_per_second"
    _trainer: FunctionEvolution

    def __init__(
        self,
        problem: FunctionProblem,
        pool: Pool,
        stop_requests: StopRequests,
        *,
        checkpoint_every: float,
        callbacks: Sequence[Callback] = (),
        scipy_callback: Callable[[Optimizer], object] | None = None,
        progress: bool = False,
    ) -> None:
        self._problem = problem
        self._optimizer = problem.optimizer
        self._ending: Ending | None = None
        folder = problem.store.name if isinstance(problem.store, RunFolder) else None
        state = RunState(problem.optimizer.generation, _latest_metrics(problem))
        reports_metrics = folder is not None or bool(callbacks)
        all_callbacks = [ProgressBar(problem.limits), *callbacks] if progress else list(callbacks)
        if scipy_callback is not None:
            all_callbacks.append(_SciPyCallback(scipy_callback, self, stop_requests))
        started = (problem.checkpoint or {}).get(STARTED_KEY, 0)
        super().__init__(
            FunctionEvolution(
                problem.optimizer, problem.objective, problem.limits, started, reports_metrics=reports_metrics
            ),
            state,
            FunctionRun(folder, problem.settings, state, problem.optimizer),
            pool=pool,
            stop_requests=stop_requests,
            store=problem.store,
            checkpoint_every=checkpoint_every,
            callbacks=all_callbacks,
        )

    def result(self) -> Result:
        """Call after `run`."""
        ending = self._ending or self._early_ending()
        return make_result(self._optimizer, self._problem.limits, ending, self._problem.objective.is_constrained)

    def save(self) -> None:
        if self._has_new_sample():
            self.mark_changed()
        super().save()

    def _has_new_sample(self) -> bool:
        """Whether the objective has run, and the checkpoint does not yet say which one that was."""
        record = self._problem.record
        return record is not None and record.is_outdated and self._problem.objective.sample is not None

    def _has_work_to_keep(self) -> bool:
        return super()._has_work_to_keep() or self._has_new_sample()

    def _start(self, stack: contextlib.ExitStack) -> None:
        journal = self._problem.journal
        if journal is not None:
            journal.open()
            stack.callback(journal.close)
        self._problem.objective.continue_from(self._optimizer, journal, lambda: self._stop_requests.signal is not None)
        super()._start(stack)

    def _early_ending(self) -> Ending:
        if self._state.stop_wanted:
            return Ending(Status.STOPPED, "the callback ended the search")
        status = Status.BUDGET_SPENT if self._stop_requests.reason == TIME_LIMIT else Status.STOPPED
        return Ending(status, f"stopped by {self._stop_requests.reason}")

    def _before_search(self) -> None:
        if self._problem.checkpoint is None:
            self.save()  # a path that cannot be written fails now, and not after a generation of hours

    def _after_search(self) -> None:
        if waiting := waiting_injections(self._optimizer):
            message = f"the search ended before it tried {counted(waiting, 'injected point')}; it needs a larger budget"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _finish_reason(self) -> str | None:
        if self._state.stop_wanted:  # the status says so even if this was the last generation anyway
            return None
        limits = self._problem.limits
        self._ending = limits.ending(self._optimizer)
        self._trainer.is_ending = self._ending is not None
        if self._trainer.is_ending and self._trainer.started and limits.end_of_budget(self._optimizer) is None:
            self._ending = None  # The calls that have begun are paid for, so they count.
        return None if self._ending is None else self._ending.message

    def _line_of_metrics(self, metrics: Metrics, evaluation: Metrics | None) -> Metrics:
        metrics["value_best"] = self._optimizer.best_fitness
        return super()._line_of_metrics(metrics, evaluation)

    def _write_checkpoint(self) -> None:
        assert self._store is not None
        assert self._problem.record is not None
        tree = checkpoint_tree(self._optimizer, self._problem.x0_hash, self._state.latest)
        if self._trainer.started:
            tree[STARTED_KEY] = self._trainer.started
        if self._problem.injected:
            tree[INJECTED_KEY] = self._problem.injected
        self._store.save_checkpoint(tree | self._problem.record.entries(self._problem.objective.sample))
        if self._problem.journal is not None:
            self._problem.journal.on_checkpoint()

    def _config_text(self) -> str:
        comments = {"kind": "a record of es.minimize, which does not read it", **self._problem.origins}
        return commented_toml_text({"kind": "minimize", **self._problem.settings}, comments)


def _latest_metrics(problem: FunctionProblem) -> Metrics:
    """A search without a run folder keeps no metrics, so the totals come from the optimizer."""
    if problem.checkpoint is None:
        return {}
    totals = {"generation": problem.optimizer.generation, "evaluations": problem.optimizer.evaluations}
    return dict(problem.checkpoint.get("latest", {})) | totals


class _SciPyCallback(Callback):
    """The `callback` of `minimize`: it gets the optimizer, and returns true or raises StopIteration to stop."""

    def __init__(self, function: Callable[[Optimizer], object], loop: SearchLoop, stop_requests: StopRequests) -> None:
        self._function = function
        self._loop = loop
        self._stop_requests = stop_requests

    def on_generation(self, run: Any) -> None:
        self._loop.save_if_due()  # the function may read the checkpoint, and expects this generation there
        self._loop.mark_changed()  # it may also change the optimizer, as by lowering sigma
        if self._stop_requests.reason is None:
            with self._stop_requests.interruptible:  # Ctrl-C must end a function that waits, as for a plot's window
                self._call(run)
        else:
            self._call(run)

    def _call(self, run: FunctionRun) -> None:
        try:
            answer = call_user_code(None, self._function, run.optimizer)
        except StopIteration:
            answer = True
        if isinstance(answer, bool | np.bool_) and answer:  # not just any number, such as `file.write` returns
            run.stop()
