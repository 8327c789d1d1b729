"""What `es-minimize` prints, and the file best.toml."""

import math
import time
import warnings

import tomli_w

from es_engine.quantities import clock, counted
from es_engine.search.callbacks import Callback
from es_engine.search.folder import BEST_FILE, CALLS_FOLDER, TABLE_FILE
from es_engine.search.function_search import FunctionRun
from es_engine.search.limits import Result
from es_engine.storage import atomic_write

# Between two lines lies a tenth of the time so far, within these limits.
_SHORTEST_LINE_SECONDS = 2.0
_LONGEST_LINE_SECONDS = 60.0


class FitDisplay(Callback):
    """Prints plain lines, which suit a batch job's log."""

    def __init__(self, ranks: int, quiet: bool) -> None:
        self.is_finished = False
        self._ranks = ranks
        self._quiet = quiet
        self._run: FunctionRun | None = None
        self._began = time.monotonic()
        self._next_line = 0.0
        self._failures = 0

    def on_start(self, run: FunctionRun) -> None:
        self._run = run
        self._failures = sum(line["failed_evaluations"] for line in run.metrics)
        optimizer = run.optimizer
        parameters = counted(run.settings["parameters"], "parameter")
        self._print(f"{parameters}, {optimizer.population} calls a generation, {counted(self._ranks, 'rank')}")
        resumed = f", resumed after {counted(optimizer.evaluations, 'evaluation')}" if run.generation else ""
        self._print(f"Folder: {run.folder}{resumed}")
        if optimizer.population * (1 + optimizer.overlap) < self._ranks and not run.generation:
            message = f"some of the {self._ranks} ranks will idle; give --population {self._ranks} to use them all"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def on_generation(self, run: FunctionRun) -> None:
        self._failures += run.latest["failed_evaluations"]
        seconds = time.monotonic() - self._began
        if seconds < self._next_line:
            return
        self._next_line = seconds + min(max(seconds / 10, _SHORTEST_LINE_SECONDS), _LONGEST_LINE_SECONDS)
        best = run.optimizer.best_fitness
        value = f"best {best:.6g}" if math.isfinite(best) else "no feasible point yet"
        evaluations = counted(run.optimizer.evaluations, "evaluation")
        self._print(f"{clock(seconds)}  {evaluations}, {self._failures:,} failed, {value}")

    def on_checkpoint(self, run: FunctionRun) -> None:
        optimizer = run.optimizer
        if optimizer.best is not None:
            tree = {"value": optimizer.best_fitness, "parameters": optimizer.best}
            atomic_write(run.folder / BEST_FILE, tomli_w.dumps(tree).encode())

    def on_end(self, run: FunctionRun) -> None:
        self.is_finished = run.finished
        if not run.finished and run.reason != "failed":
            self._print(f"The search was {run.reason}. Every finished call is saved; the same command resumes it")

    def show_result(self, result: Result) -> None:
        assert self._run is not None
        folder = self._run.folder
        if not result.get("feasible", True) or result.message.startswith("failed"):
            warnings.warn(result.message, RuntimeWarning, stacklevel=2)
        else:
            self._print(f"Finished: {result.message}")
        kind = "Best value" if result.get("feasible", True) else "Nearest to feasible"
        self._print(f"{kind}: {result.fun:.10g}, after {counted(result.nfev, 'evaluation')}")
        self._print("\n".join(f"    {line}" for line in tomli_w.dumps(result.x).splitlines()))
        if "constraints" in result:
            self._print(f"Constraints: {', '.join(f'{number:.4g}' for number in result.constraints)}")
        if self._failures:
            self._print(f"{counted(self._failures, 'call')} failed; the files of each are in {folder / CALLS_FOLDER}")
        self._print(f"Every call is in {folder / TABLE_FILE}, and `es-plot {folder}` draws them")

    def _print(self, text: str) -> None:
        if not self._quiet:
            print(text, flush=True)
