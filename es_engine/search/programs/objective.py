"""An outside program as an objective. Each call has a folder of its own, which stays if the call failed."""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from es_engine.cluster import Pool, StartedWork
from es_engine.errors import EngineError
from es_engine.optimizers import Plan
from es_engine.search.calls import CallRecord, CallStatus, Outcome
from es_engine.search.folder import CALLS_FOLDER, RUNNING_MARK, RunFolder
from es_engine.search.objective import Results
from es_engine.search.programs.program import OutsideProgram, output_files, shown_files
from es_engine.search.range_objective import FaultHandling, RangeObjective
from es_engine.search.values_job import ValuesJob, failed_outcome

_STOP_SECONDS = 3.0  # for a job's stop to reach this worker, after its signal has reached the program


class ProgramObjective(RangeObjective):
    """The program is another process already, so a crash or a hang of it needs no isolation from the pool."""

    def __init__(
        self, program: OutsideProgram, out: Path, *, keep_calls: bool, repeat_slow_calls: bool, send: bool
    ) -> None:
        super().__init__(faults=FaultHandling(repeat_slow_calls=repeat_slow_calls), send=send)
        self.program = program
        self.is_constrained = program.constraints > 0
        self._out = out.absolute()
        self._shown_out = out
        self._keep_calls = keep_calls
        self.on_call: Callable[[], None] | None = None  # on the master, and on any thread, once a call is recorded

    @property
    def untold_calls(self) -> list[CallRecord]:
        """The finished calls of the generations that are running."""
        return [] if self._journal is None else self._journal.pending

    def output_of(self, evaluation: int) -> str:
        """What a failed call has printed, and where its files are."""
        folder = call_folder(evaluation)
        output = shown_files(self._out / folder, output_files(self.program)) or "It printed nothing."
        return f"{output}\nIts files are in {self._shown_out / folder}"

    def start(self, pool: Pool) -> None:
        """Remove the folders of calls that an earlier start left unfinished, or all if that start left no search."""
        assert self._journal is not None
        is_new = not self._evaluations and not self._journal.pending
        for folder in RunFolder(self._out).call_folders():
            if is_new or RUNNING_MARK in folder.name:
                shutil.rmtree(folder, ignore_errors=True)
        super().start(pool)

    def call(self, plan: Plan, start: int, stop: int, evaluation: int) -> Outcome:
        point = self.candidate_of(plan.rows(start, stop)[0])
        final = self._out / call_folder(evaluation)
        try:
            final.parent.mkdir(exist_ok=True)
            # A slow call may be repeated while it still runs, so each attempt has a folder of its own.
            folder = Path(tempfile.mkdtemp(prefix=final.name + RUNNING_MARK, dir=final.parent))
            shutil.copymode(final.parent, folder)
            self.program.write_inputs(folder, point, evaluation)
        except OSError as error:
            raise EngineError(f"cannot prepare a call in {final.parent}: {error.strerror}") from None
        result = self.program.run(folder, point, evaluation)
        if result.was_told_to_stop:  # If the job is ending, this is no result, and a resume makes the call again.
            time.sleep(_STOP_SECONDS)
        shutil.rmtree(final, ignore_errors=True)  # An earlier start may have made this call, and not recorded it.
        if result.status != CallStatus.OK or self._keep_calls:
            with contextlib.suppress(OSError):
                folder.rename(final)
        shutil.rmtree(folder, ignore_errors=True)
        if result.status != CallStatus.OK:
            return failed_outcome(start, stop, result.status, result.reason)
        return Outcome(start, np.array([result.numbers]))

    def begin(self, pool: Pool, plan: Plan, earlier_sizes: Sequence[int]) -> StartedWork[Results]:
        started = super().begin(pool, plan, earlier_sizes)

        def finish() -> Results:
            results = started.finish()
            if self._generation == 0 and np.isnan(results.fitness).all():
                self._give_up(len(plan))
            return results

        return StartedWork(finish, started.cancel)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"on_call": None}

    def _record(self, job: ValuesJob, generation: int, outcomes: list[Outcome]) -> None:
        super()._record(job, generation, outcomes)
        if self.on_call is not None:
            self.on_call()

    def _warn_of_first_failure(self, outcomes: list[Outcome]) -> None:
        """The command's progress lines count the failures."""

    def _give_up(self, calls: int) -> None:
        """Without a checkpoint, the next start makes these calls again, whatever the user has changed."""
        assert self._journal is not None
        RunFolder(self._out).remove_checkpoint()
        self.sample = None
        raise EngineError(
            f"the program failed on all of the first {calls} points. The first one: {self._journal.pending[0].reason}\n"
            f"{self.output_of(1)}. Try a fix with --dry-run. If the program works "
            "only in a part of the ranges, narrow them, or give each parameter a start and set a small sigma"
        )


def call_folder(evaluation: int) -> Path:
    """Within the run folder."""
    return Path(CALLS_FOLDER, f"{evaluation:06d}")
