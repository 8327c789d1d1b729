"""The one search loop. `train` and `minimize` each fill in a few of its steps.

lock the folder
until the search is finished, or a stop is requested:
    collect     the trainer has the ranks evaluate candidates; a stop may abandon this
    update      the optimizer takes its step
    evaluate    `train` measures the new policy now and then
    write a line of metrics, call the callbacks, and save a checkpoint if one is due
save a checkpoint
"""

import contextlib
import logging
import threading
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from es_engine.cluster import Interrupt, Pool
from es_engine.errors import EngineError
from es_engine.search.callbacks import Callback
from es_engine.search.checkpoints import CheckpointStore
from es_engine.search.folder import STOP_FILE, RunFolder
from es_engine.search.job_report import report_progress, start_report
from es_engine.search.metrics import MetricsLog, MetricsWriteError
from es_engine.search.run import RunState, SearchRun
from es_engine.search.stopping import StopRequests
from es_engine.search.timing import GenerationTimer
from es_engine.search.trainer import Metrics, Trainer

_log = logging.getLogger(__name__)


class SearchLoop(ABC):
    """Runs a trainer's generations, with the stops, metrics, callbacks and checkpoints around them.

    A subclass says when the search is finished and what a checkpoint holds. A checkpoint always lies between two lines
    of metrics, so that a resumed run repeats an uninterrupted one to the bit.
    """

    totals: ClassVar[tuple[str, ...]]  # the trainer's metrics that add up over the run; the first measures its work
    rate_key: ClassVar[str]  # the metric for that work per second
    without_evaluation: ClassVar[Metrics] = {}  # what a line holds in place of an evaluation's metrics

    def __init__(
        self,
        trainer: Trainer,
        state: RunState,
        run: SearchRun,
        *,
        pool: Pool,
        stop_requests: StopRequests,
        store: CheckpointStore | None,
        checkpoint_every: float,
        callbacks: Sequence[Callback],
    ) -> None:
        """`state` is where the search stands, and `run` the view of it for the callbacks."""
        self._trainer = trainer
        self._state = state
        self._run = run
        self._pool = pool
        self._stop_requests = stop_requests
        self._store = store
        self._checkpoint_every = checkpoint_every
        self._has_callbacks = bool(callbacks)
        self._metrics_log = MetricsLog(store.path) if isinstance(store, RunFolder) else None
        self._callbacks = list(callbacks) if self._metrics_log is None else [self._metrics_log, *callbacks]
        self._saved_generation: int | None = None  # None if the checkpoint lacks something, whatever its generation
        self._first_generation = state.generation  # of this start
        self._saved_at = time.monotonic()
        self._changed_since_save = False  # by the user's code, within the saved generation
        self._can_save = True  # false from the start of an update until its line of metrics is complete
        self._earlier_seconds = state.latest.get("wall_time", 0.0)  # before this resume
        self._reported_lost = 0
        self._reported_replaced = 0

    def run(self) -> None:
        """Run until the search is finished or stopped. After an error, save what can be saved and raise it."""
        start_report()
        with contextlib.ExitStack() as stack:
            if self._store is not None:
                stack.enter_context(self._store.locked())
            if self._metrics_log is not None:
                stack.callback(self._metrics_log.close)
            if isinstance(self._store, RunFolder):
                self._store.save_config(self._config_text())
                self._stop_requests.watch_stop_file(self._store.path / STOP_FILE)
            if self._has_callbacks:  # Only a callback can hand the run to another thread.
                own_thread = threading.get_ident()
                self._stop_requests.watch_other_threads(lambda: self._state.stopping_thread not in (None, own_thread))
            self._start(stack)
            stack.callback(self._trainer.close, self._pool)
            stack.callback(self._notify, "on_end")
            try:
                self._notify("on_start")
                self._search()
            except BaseException as error:
                self._stop_requests.interruptible.leave()
                if not self._is_stop_request(error):
                    self._state.reason = "failed"
                    self._save_after(error)
                    raise
                self._state.reason = f"stopped by {self._stop_requests.reason}"
                self.save()
            _log.info("the search ended after generation %d: %s", self._state.generation, self._state.reason)
            self._stop_requests.remove_stop_file()

    def save_if_due(self) -> None:
        """The first generation is always saved, which shows early whether the checkpoint can be written."""
        if self._store is None or self._saved_generation == self._state.generation:
            return
        if self._state.generation == 1 or time.monotonic() - self._saved_at >= self._checkpoint_every:
            self.save()

    def mark_changed(self) -> None:
        """The user's code may change the state now, so `save` must write even a generation that is saved already."""
        self._changed_since_save = True

    def save(self) -> None:
        is_up_to_date = self._saved_generation == self._state.generation and not self._changed_since_save
        if self._store is None or is_up_to_date:
            return
        if self._metrics_log is not None:
            self._metrics_log.sync()
        self._write_checkpoint()
        self._saved_generation = self._state.generation
        self._changed_since_save = False
        self._saved_at = time.monotonic()
        _log.info("saved generation %d", self._state.generation)
        if self._state.generation > self._first_generation:
            report_progress()
        self._notify("on_checkpoint")

    # The steps that a kind of search fills in.

    @abstractmethod
    def _finish_reason(self) -> str | None:
        """Why the search is finished, such as a target that it has reached, or None if it should go on."""

    @abstractmethod
    def _write_checkpoint(self) -> None:
        """Write all that a resume needs into the store."""

    @abstractmethod
    def _config_text(self) -> str:
        """The text of the run folder's config.toml."""

    def _start(self, stack: contextlib.ExitStack) -> None:
        """Get the ranks ready. Called once the lock is held. `stack` closes before the lock is released."""
        self._trainer.start(self._pool)

    def _before_search(self) -> None:  # noqa: B027
        """Called once, before the first generation of this start."""

    def _before_generation(self) -> None:  # noqa: B027
        """Called before each generation's `collect`."""

    def _evaluate(self) -> Metrics | None:
        """Called after each update. Return the metrics of an evaluation, if one was made."""
        return None

    def _after_generation(self) -> None:  # noqa: B027
        """Called after each generation's callbacks, and before its checkpoint."""

    def _after_search(self) -> None:  # noqa: B027
        """Called after the last checkpoint, unless a stop request or an error ended the search."""

    def _has_work_to_keep(self) -> bool:
        """Whether a checkpoint is worth writing after an error."""
        return self._state.generation > 0

    # The loop itself.

    def _search(self) -> None:
        self._before_search()
        while (finish_reason := self._finish_reason()) is None and not self._state.stop_wanted:
            self._generation()
            self._after_generation()
            self.save_if_due()
        self.save()
        self._after_search()
        self._state.finished = finish_reason is not None
        self._state.reason = finish_reason or "stopped by a callback"

    def _generation(self) -> None:
        timer = GenerationTimer(self._pool) if self._trainer.reports_metrics else None
        self._before_generation()
        with self._stop_requests.interruptible:
            collected = self._trainer.collect(self._pool)

        self._can_save = False
        metrics = self._trainer.update(self._pool, collected)
        if timer is not None:
            metrics |= timer.metrics(self.rate_key, metrics[self.totals[0]])
        evaluation = self._evaluate()
        self._state.generation += 1
        if timer is not None:
            self._state.latest = self._line_of_metrics(metrics, evaluation)
        self._can_save = True

        if self._store is not None:
            self._store.check_lock()
        if self._pool.size > 1:
            self._warn_of_lost_ranks()
        self._notify("on_generation")
        if evaluation is not None:
            self._notify("on_evaluation")

    def _line_of_metrics(self, metrics: Metrics, evaluation: Metrics | None) -> Metrics:
        line: Metrics = {"generation": self._state.generation}
        for key in self.totals:
            line[key] = self._state.latest.get(key, 0) + metrics.pop(key)
        seconds = time.monotonic() - self._stop_requests.began
        line["wall_time"] = round(self._earlier_seconds + seconds, 4)
        return line | (evaluation or self.without_evaluation) | metrics

    def _is_stop_request(self, error: BaseException) -> bool:
        return isinstance(error, Interrupt) and error.scope is self._stop_requests.interruptible

    def _save_after(self, error: BaseException) -> None:
        """Keep the finished generations."""
        if not self._can_save or not self._has_work_to_keep() or isinstance(error, MetricsWriteError):
            return
        with contextlib.suppress(EngineError):  # the first error is the one to report
            self.save()

    def _warn_of_lost_ranks(self) -> None:
        usage = self._pool.usage()
        lost = usage.ranks_lost
        if lost > self._reported_lost:
            self._reported_lost = lost
            message = f"{lost} of {self._pool.size} ranks died or fell silent; the others take over their work"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        replaced = usage.ranks_replaced
        if replaced >= max(1, 2 * self._reported_replaced):  # There may be thousands, so wait until they double.
            self._reported_replaced = replaced
            message = f"a worker died and was replaced ({replaced} so far); its work is run again"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _notify(self, event: str) -> None:
        for callback in self._callbacks:
            getattr(callback, event)(self._run)
