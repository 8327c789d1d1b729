"""What a training run prints: a summary, its progress, and the result."""

import contextlib
import math
import shlex
import sys
import time
from typing import Any, NamedTuple

from es_engine.cluster import Pool, current_launch
from es_engine.quantities import clock
from es_engine.rollouts.step_info import LAST_PREFIX, MEAN_PREFIX, InfoFigures, names_in
from es_engine.search.callbacks import Callback
from es_engine.search.code_snapshot import changes_text
from es_engine.search.folder import POLICY_FILE
from es_engine.search.stopping import StopRequests
from es_engine.training.advice import Adviser
from es_engine.training.preparation import Prepared
from es_engine.training.run import Run
from es_engine.training.summary import summary

_BAR_SECONDS = 0.1  # between two updates of the live bar
# Between two plain lines lies a tenth of the time so far, within these limits.
_SHORTEST_LINE_SECONDS = 2.0
_LONGEST_LINE_SECONDS = 60.0


class _Position(NamedTuple):
    """Where the run stood at some moment."""

    time: float
    generation: int
    timesteps: int

    @classmethod
    def of(cls, run: Run) -> "_Position":
        return cls(time.monotonic(), run.generation, run.latest.get("timesteps", 0))


class Display(Callback):
    """Shows a live bar on a terminal, and plain lines anywhere else."""

    def __init__(self, prepared: Prepared, pool: Pool, stop_requests: StopRequests) -> None:
        self._prepared = prepared
        self._pool = pool
        self._stop_requests = stop_requests
        self._bar: Any = None
        self._origin = _Position(0.0, 0, 0)  # from which the rate and the time left are measured
        self._first_generation = 0  # that of the checkpoint, on a resume
        self._printed_generation = 0
        self._next_update = 0.0
        self._steps_per_second = 0.0
        self._eval_return: float | None = None
        self._failed_episodes = 0
        self._adviser = Adviser(prepared.settings, prepared.origins["algorithm"].is_users)

    def on_start(self, run: Run) -> None:
        self._origin = _Position.of(run)
        self._first_generation = run.generation
        self._printed_generation = run.generation
        say(summary(self._prepared, self._pool, run.generation))
        folder = self._prepared.folder
        if folder.replaced is not None:
            say(f"The earlier run is now in {folder.name / folder.replaced.relative_to(folder.path)}.")
        if sys.stdout.isatty() and current_launch() is None:
            from rich.live import Live

            self._bar = Live(_text_over_bar("starting", 0), refresh_per_second=1 / _BAR_SECONDS, transient=True)
            self._bar.start()

    def on_generation(self, run: Run) -> None:
        now = _Position.of(run)
        self._failed_episodes += run.latest.get("failed_episodes", 0)
        if run.latest["eval_return"] is not None:
            self._eval_return = run.latest["eval_return"]
        is_first = run.generation == self._first_generation + 1
        if is_first:
            self._steps_per_second = run.latest["steps_per_second"]
        else:
            self._steps_per_second = (now.timesteps - self._origin.timesteps) / (now.time - self._origin.time)
        if now.time >= self._next_update:
            self._show_progress(run, now)
        if advice := self._adviser.after_generation(run, self._eval_return):
            say(advice)
        if is_first:  # its time may be mostly compilation, so later rates leave it out
            self._origin = now

    def on_end(self, run: Run) -> None:
        if self._bar is not None:
            self._bar.stop()
        if run.generation > self._printed_generation:
            say(self._progress_text(run))
        if run.reason not in (None, "failed"):
            self._show_result(run)

    def _show_progress(self, run: Run, now: _Position) -> None:
        text = self._progress_text(run)
        seconds_left = self._seconds_left(now)
        if seconds_left < math.inf:
            text += f"  {clock(max(seconds_left, 0.0))} left"
        if self._bar is not None:
            self._next_update = now.time + _BAR_SECONDS
            self._bar.update(_text_over_bar(text, self._fraction_done(now)))
            return
        pause = (now.time - self._origin.time) / 10
        self._next_update = now.time + min(max(pause, _SHORTEST_LINE_SECONDS), _LONGEST_LINE_SECONDS)
        self._printed_generation = run.generation
        say(text)

    def _show_result(self, run: Run) -> None:
        elapsed = clock(run.latest.get("wall_time", 0.0))
        if not run.finished:
            command = (
                "The same command without --overwrite" if self._prepared.folder.is_overwriting else "The same command"
            )
            say(f"Saved generation {run.generation:,}: {run.reason}. {command} resumes the run.")
        elif run.generation == self._first_generation and self._prepared.changes:
            say(f"Nothing was trained: this run {run.reason}, and {changes_text(self._prepared.changes)} since.")
            say("To train on the changed code, give --overwrite or another --out.")
        elif run.generation == self._first_generation:
            say(f"This run has finished already: it {run.reason} in {elapsed}.")
            say("To extend it, give a higher --timesteps or --generations. To restart it, give --overwrite.")
        else:
            say(f"Finished: {run.reason} in {elapsed}.")
        if run.closing is not None:
            place = ", in Gymnasium" if self._prepared.problem.physics == "simd" else ""
            say(f"Return of the best policy: {run.closing}{place}")
            for line in info_lines(run.closing.info):
                say(line)
        has_trained = run.generation > self._first_generation
        if run.finished and has_trained and (advice := self._adviser.at_end(run)):
            say(advice)
        if run.finished:
            say(f"The policy is {run.folder / POLICY_FILE}. Try it: es-eval {shlex.quote(str(run.folder))}")

    def _progress_text(self, run: Run) -> str:
        parts = [
            f"gen {run.generation:,}",
            f"steps {short_count(run.latest['timesteps'])}",
            f"return {return_text(run.latest['return_mean'])}",
        ]
        if self._eval_return is not None:
            parts.append(f"eval {return_text(self._eval_return)}")
        parts.append(f"{short_count(self._steps_per_second)} steps/s")
        if self._failed_episodes:
            parts.append(f"{self._failed_episodes:,} failed")
        return "  ".join(parts)

    def _fraction_done(self, position: _Position) -> float:
        """0 if only a target ends the run."""
        settings = self._prepared.settings
        of_generations = position.generation / (settings.generations or math.inf)
        of_timesteps = position.timesteps / (settings.timesteps or math.inf)
        return max(of_generations, of_timesteps)

    def _seconds_left(self, now: _Position) -> float:
        """Infinite if nothing tells."""
        until_time_limit = self._stop_requests.deadline - now.time
        done = self._fraction_done(now)
        gained = done - self._fraction_done(self._origin)
        if not gained:
            return until_time_limit
        until_done = (now.time - self._origin.time) * (1 - done) / gained
        return min(until_done, until_time_limit)


def _text_over_bar(text: str, done: float) -> Any:
    """The text has a line of its own, which a narrow terminal wraps. The bar pulses while `done` is 0."""
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    return Group(Text(text), ProgressBar(total=1 if done else None, completed=done))


def short_count(number: float) -> str:
    """Such as `950`, `12.3k` or `1.5M`."""
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if number >= size * 0.9995:  # from here on, three digits round up to the next unit
            return f"{number / size:.3g}{letter}"
    return f"{number:.3g}"


def return_text(number: float | None) -> str:
    if number is None:
        return "none"
    if 10 <= abs(number) < 1e9:
        return f"{number:,.1f}"
    return f"{number:.3g}"


def info_lines(figures: InfoFigures) -> list[str]:
    """A line for each key of the steps' info."""
    lines = []
    for name in names_in(figures):
        mean = return_text(figures[MEAN_PREFIX + name])
        last = return_text(figures[LAST_PREFIX + name])
        lines.append(f"info {name}: mean {mean}, last {last}")
    return lines


def say(text: str) -> None:
    """Print a line. A closed pipe, a full log or a terminal without Unicode must not end a run."""
    with contextlib.suppress(OSError):
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        print(text.encode(encoding, "replace").decode(encoding), flush=True)
