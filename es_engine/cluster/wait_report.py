"""The log line that says what a long map is waiting for, so that a hang leaves a trace."""

import logging
import math

from es_engine.cluster.chunks import MapRun
from es_engine.cluster.worker_table import WorkerRecord, WorkerTable

_log = logging.getLogger(__name__)

_REPORT_SECONDS = 10.0
_WORKERS_NAMED = 8  # at the level info; debug names all


class WaitReport:
    """Logs every 10 s, for each map that has run for that long."""

    def __init__(self, workers: WorkerTable) -> None:
        self._workers = workers
        self._last_report = -math.inf

    def log_if_due(self, maps: list[MapRun], now: float) -> None:
        if now - self._last_report < _REPORT_SECONDS or not _log.isEnabledFor(logging.INFO):
            return
        for run in maps:
            if now - run.began >= _REPORT_SECONDS:
                self._last_report = now
                _log.info("%s", self._describe(run, now))

    def _describe(self, run: MapRun, now: float) -> str:
        queued = run.unassigned + len(run.retry_queue) + len(run.isolation_queue)
        return (
            f"map {run.serial} has run for {now - run.began:.0f} s: {run.unanswered} of {run.spec.count} items are "
            f"unanswered, {queued} are not handed out; workers: {self._workers.summary()}; "
            f"waiting for {'; '.join(self._holders(run, now)) or 'a worker that can take the items'}"
        )

    def _holders(self, run: MapRun, now: float) -> list[str]:
        """Who holds chunks of the map: the master, then the workers, those that have been at it longest first."""
        workers = [worker for worker in self._workers.by_rank if any(chunk.run is run for chunk in worker.chunks)]
        workers.sort(key=lambda worker: worker.busy_since)
        named = workers if _log.isEnabledFor(logging.DEBUG) else workers[:_WORKERS_NAMED]
        holders = [_describe_worker(worker, now) for worker in named]
        if len(named) < len(workers):
            holders.append(f"{len(workers) - len(named)} more workers")
        if run.master_chunk is not None:
            holders.insert(0, f"the master ({run.master_chunk})")
        return holders


def _describe_worker(worker: WorkerRecord, now: float) -> str:
    chunks = " and ".join(map(str, worker.chunks))
    running = now - worker.busy_since
    return f"{worker} ({worker.state}, {chunks}, for {running:.0f} s, last heard {now - worker.last_heard:.0f} s ago)"
