"""What `es-minimize` prints, and the file best.toml."""

import math
import time
import warnings
from typing import NamedTuple

import tomli_w

from es_engine.errors import EngineError
from es_engine.exits import FAILED, RESUMABLE
from es_engine.optimizers.for_engine import (
    constraints_of,
    overlap_of,
)
from es_engine.quantities import clock, counted
from es_engine.search.callbacks import Callback
from es_engine.search.calls import CallStatus
from es_engine.search.folder import BEST_FILE, CALLS_FOLDER, TABLE_FILE
from es_engine.search.function_search import FunctionRun
from es_engine.search.limits import Result
from es_engine.search.programs.objective import ProgramObjective
from es_engine.storage import atomic_write

# Between two lines lies a tenth of the time so far, within these limits.
_SHORTEST_LINE_SECONDS = 2.0
_LONGEST_LINE_SECONDS = 60.0
_MOST_FAILED_GENERATIONS = 3  # With so many at its end, a search has not finished well.


class _Tally(NamedTuple):
    """Of some finished calls."""

    calls: int
    failures: int
    best: float

    def text(self) -> str:
        value = f"best {self.best:.6g}" if math.isfinite(self.best) else "no feasible point yet"
        return f"{counted(self.calls, 'call')}, {self.failures:,} failed, {value}"


class FitDisplay(Callback):
    """Prints plain lines, which suit a batch job's log."""

    _run: FunctionRun

    def __init__(self, objective: ProgramObjective, ranks: int, quiet: bool) -> None:
        self._objective = objective
        self._ranks = ranks
        self._quiet = quiet
        self._began = time.monotonic()
        self._next_line = 0.0
        self._told = _Tally(0, 0, math.inf)  # of the finished generations
        self._failed_generations = 0  # the latest ones, in which every call failed
        self._has_shown_failure = False

    def on_start(self, run: FunctionRun) -> None:
        self._run = run
        optimizer = run.optimizer
        failures = sum(line["failed_evaluations"] for line in run.metrics)
        self._told = _Tally(optimizer.evaluations, failures, optimizer.best_fitness)
        self._objective.on_call = self._on_call
        parameters = counted(run.settings["parameters"], "parameter")
        self._print(f"{parameters}, {optimizer.population} calls a generation, {counted(self._ranks, 'rank')}")
        saved = self._tally().calls
        self._print(f"Folder: {run.folder}" + (f", resumed with {counted(saved, 'finished call')}" if saved else ""))
        if optimizer.population * (1 + overlap_of(optimizer)) < self._ranks and not saved:
            message = f"some of the {self._ranks} ranks will idle; give --population {self._ranks} to use them all"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def on_generation(self, run: FunctionRun) -> None:
        failures = run.latest["failed_evaluations"]
        has_gained = run.optimizer.best_fitness < self._told.best
        self._told = _Tally(run.optimizer.evaluations, self._told.failures + failures, run.optimizer.best_fitness)
        self._failed_generations = self._failed_generations + 1 if failures == run.latest["population"] else 0
        if has_gained:
            _save_best(run)

    def on_end(self, run: FunctionRun) -> None:
        if not run.finished and run.reason != "failed":
            self._print(self._tally().text())
            self._print(f"The search was {run.reason}. Every finished call is saved; the same command resumes it")

    def status_after(self, result: Result) -> int:
        """Show how the search ended, and return the command's exit status."""
        if not self._run.finished:
            return RESUMABLE
        if self._failed_generations >= _MOST_FAILED_GENERATIONS:
            raise EngineError(
                f"every call failed in the last {self._failed_generations} generations. The last one:\n"
                f"{self._objective.output_of(result.nfev)}. The same command goes on, as far as the budget allows"
            )
        is_feasible = result.get("feasible", True)
        folder = self._run.folder
        if is_feasible:
            self._print(f"Finished: {result.message}")
            _save_best(self._run)
        else:
            warnings.warn("no feasible point was found", RuntimeWarning, stacklevel=2)
        kind = "Best value" if is_feasible else "Value of the point nearest to feasible"
        self._print(f"{kind}: {result.fun:.10g}, after {counted(result.nfev, 'call')}")
        self._print("\n".join(f"    {line}" for line in tomli_w.dumps(result.x).splitlines()))
        if "constraints" in result:
            self._print(f"Constraints: {', '.join(f'{number:.4g}' for number in result.constraints)}")
        if failures := self._told.failures:
            self._print(f"{counted(failures, 'call')} failed; the files of each are in {folder / CALLS_FOLDER}")
        self._print(f"Every call is in {folder / TABLE_FILE}, and `es-plot {folder}` draws them")
        return 0 if is_feasible else FAILED

    def _on_call(self) -> None:
        if not self._has_shown_failure:
            for call in self._objective.untold_calls:
                if call.status != CallStatus.OK and not self._has_shown_failure:
                    self._has_shown_failure = True
                    self._print(f"Call {call.evaluation} failed ({call.status}): {call.reason}")
        seconds = time.monotonic() - self._began
        if seconds >= self._next_line:
            self._next_line = seconds + min(max(seconds / 10, _SHORTEST_LINE_SECONDS), _LONGEST_LINE_SECONDS)
            self._print(f"{clock(seconds)}  {self._tally().text()}")

    def _tally(self) -> _Tally:
        untold = self._objective.untold_calls
        successes = [call.numbers for call in untold if call.status == CallStatus.OK]
        values = [value for value, *constraints in successes if max(constraints, default=0) <= 0]
        told = self._told
        return _Tally(told.calls + len(untold), told.failures + len(untold) - len(successes), min([told.best, *values]))

    def _print(self, text: str) -> None:
        if not self._quiet:
            print(text, flush=True)


def _save_best(run: FunctionRun) -> None:
    optimizer = run.optimizer
    tree = {"value": optimizer.best_fitness, "parameters": optimizer.best}
    state = constraints_of(optimizer)
    if state is not None and state.at_result is not None:
        tree["constraints"] = state.at_result.tolist()
    atomic_write(run.folder / BEST_FILE, tomli_w.dumps(tree).encode())
