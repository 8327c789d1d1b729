"""What a run prints: a summary, its progress, and the result."""

import contextlib
import math
import shlex
import sys
import time
from typing import Any

from es_engine.cluster import Pool, current_launch
from es_engine.quantities import clock, counted
from es_engine.search.callbacks import Callback
from es_engine.search.folder import POLICY_FILE
from es_engine.search.stopping import StopRequests
from es_engine.training.preparation import Prepared
from es_engine.training.run import Run

_LIVE_SECONDS = 0.1
_LINE_SECONDS = (2.0, 60.0)  # between plain lines: a tenth of the time so far, within these


class Display(Callback):
    """A live bar on a terminal, and plain lines anywhere else."""

    def __init__(self, prepared: Prepared, pool: Pool, stop_requests: StopRequests) -> None:
        self._prepared, self._pool, self._interruption = prepared, pool, stop_requests
        self._bar: Any = None
        self._evaluated: float | None = None
        self._failed = self._printed = 0
        self._next = self._rate = 0.0

    def on_start(self, run: Run) -> None:
        self._origin = (time.monotonic(), run.generation, run.latest.get("timesteps", 0))
        self._printed = self._resumed_at = run.generation
        say("\n".join(f"{label:<10} {text}" for label, text in self._summary(run)))
        if sys.stdout.isatty() and current_launch() is None:
            from rich.live import Live

            self._bar = Live(_text_over_bar("starting", 0), refresh_per_second=1 / _LIVE_SECONDS, transient=True)
            self._bar.start()

    def on_generation(self, run: Run) -> None:
        if run._short_of_target:
            say(f"The target was reached in the SIMD simulator, but not yet in Gymnasium: {run._short_of_target}")
            run._short_of_target = None
        self._failed += run.latest.get("failed_episodes", 0)
        if run.latest["eval_return"] is not None:
            self._evaluated = run.latest["eval_return"]
        (began, _, before), now, steps = self._origin, time.monotonic(), run.latest["timesteps"]
        first = run.generation == self._resumed_at + 1  # its time may be mostly compilation, so later rates omit it
        self._rate = run.latest["steps_per_second"] if first else (steps - before) / (now - began)
        self._show(run, now)
        if first:
            self._origin = (now, run.generation, steps)

    def _show(self, run: Run, now: float) -> None:
        if now < self._next:
            return
        if self._bar is None:
            self._next = now + min(max(_LINE_SECONDS[0], (now - self._origin[0]) / 10), _LINE_SECONDS[1])
            self._printed = run.generation
            say(self._progress(run))
        else:
            self._next, done = now + _LIVE_SECONDS, self._done(run.generation, run.latest["timesteps"])
            self._bar.update(_text_over_bar(self._progress(run), done))

    def on_end(self, run: Run) -> None:
        if self._bar is not None:
            self._bar.stop()
        if run.generation > self._printed:
            say(self._progress(run, ended=True))
        if run.reason in (None, "failed"):
            return
        folder, elapsed = shlex.quote(str(run.folder)), clock(run.latest.get("wall_time", 0.0))
        if not run.finished:
            say(f"Saved generation {run.generation:,}: {run.reason}. The same command resumes the run.")
        elif run.generation == self._resumed_at:
            say(f"This run has finished already: it {run.reason} in {elapsed}.")
            say("To extend it, give a higher --timesteps or --generations. To restart it, give another --out.")
        else:
            say(f"Finished: {run.reason} in {elapsed}.")
        if run.closing:
            place = ", in Gymnasium" if self._prepared.problem.physics == "simd" else ""
            say(f"Return of the best policy: {run.closing}{place}")
        if run.finished:
            say(f"The policy is {run.folder / POLICY_FILE}. Try it: es-eval {folder}")

    def _summary(self, run: Run) -> list[tuple[str, str]]:
        settings, problem, pool = self._prepared.settings, self._prepared.problem, self._pool
        options = [key for key in ("population", "sigma", "learning_rate") if key in settings.optimizer]
        algorithm = [settings.algorithm, *(f"{key.replace('_', ' ')} {settings.optimizer[key]:g}" for key in options)]
        stops = [counted(settings.generations, "generation")] if settings.generations else []
        stops += [counted(settings.timesteps, "step")] if settings.timesteps else []
        stops += [] if settings.target_return is None else [f"a return of {settings.target_return:g}"]
        capped = " (the default; set rollout.max_steps)" * (
            not (problem.env_info.step_limit or settings.rollout.max_steps)
        )
        several = f"{len(problem.policies)} × " * (len(problem.policies) > 1)
        return [
            ("task", f"{settings.env}, up to {problem.limit:,} steps an episode{capped}"),
            *problem.summary(),
            ("policy", f"{several}{settings.policy}, {len(problem.policies.weights):,} parameters"),
            ("algorithm", f"{', '.join(algorithm)}, seed {settings.seed}"),
            ("until", " or ".join(stops)),
            ("ranks", _ranks(pool.ranks_per_node) + (f" ({pool.advice})" if pool.advice else "")),
            ("folder", f"{run.folder}" + f", resuming after generation {run.generation:,}" * bool(run.generation)),
        ]

    def _done(self, generation: int, timesteps: int) -> float:
        """The share of the run that is behind it, or 0 if only a target ends it."""
        settings = self._prepared.settings
        return max(generation / (settings.generations or math.inf), timesteps / (settings.timesteps or math.inf))

    def _progress(self, run: Run, ended: bool = False) -> str:
        (began, generation, timesteps), latest, now = self._origin, run.latest, time.monotonic()
        parts = [
            f"gen {run.generation:,}",
            f"steps {short_count(latest['timesteps'])}",
            f"return {return_text(latest['return_mean'])}",
        ]
        parts += [] if self._evaluated is None else [f"eval {return_text(self._evaluated)}"]
        parts += [f"{short_count(self._rate)} steps/s", *([f"{self._failed:,} failed"] if self._failed else [])]
        done = self._done(run.generation, latest["timesteps"])
        gained = done - self._done(generation, timesteps)
        left = min((now - began) * (1 - done) / gained if gained else math.inf, self._interruption.deadline - now)
        return "  ".join(parts + ([] if ended or left == math.inf else [f"{clock(max(left, 0.0))} left"]))


def _text_over_bar(text: str, done: float) -> Any:
    """The text has a line of its own, which a narrow terminal wraps. The bar pulses while `done` is 0."""
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    return Group(Text(text), ProgressBar(total=1 if done else None, completed=done))


def _ranks(per_node: list[int]) -> str:
    if len(per_node) == 1:
        return f"{per_node[0]} on 1 node"
    each = str(per_node[0]) if len(set(per_node)) == 1 else f"{min(per_node)} to {max(per_node)}"
    return f"{sum(per_node):,} on {len(per_node)} nodes, {each} a node"


def short_count(number: float) -> str:
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{letter}"
    return f"{number:.3g}"


def return_text(number: float | None) -> str:
    return "none" if number is None else f"{number:,.1f}" if 10 <= abs(number) < 1e9 else f"{number:.3g}"


def say(text: str) -> None:
    """A closed pipe, a full log or a terminal without Unicode must not end a run."""
    with contextlib.suppress(OSError):
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        print(text.encode(encoding, "replace").decode(encoding), flush=True)
