"""What `minimize(progress=True)` prints."""

import time
from typing import Any

from es_engine.search.callbacks import Callback
from es_engine.search.limits import Limits

_LINE_SECONDS = 10.0


class ProgressBar(Callback):
    """Writes to standard error: a bar on a terminal, and a line now and then anywhere else."""

    def __init__(self, limits: Limits) -> None:
        from rich.console import Console
        from rich.progress import Progress

        self._limits = limits
        self._console = Console(stderr=True)
        self._bar = Progress(console=self._console)
        self._task = self._bar.add_task("", total=1)
        self._printed_at = time.monotonic()

    def on_start(self, run: Any) -> None:
        self._bar.start()

    def on_generation(self, run: Any) -> None:
        optimizer = run.optimizer
        text = f"{optimizer.evaluations:,} evaluations, best {optimizer.best_fitness:.6g}"
        fraction = self._limits.fraction_spent(optimizer)
        self._bar.update(self._task, completed=fraction, description=text)
        if not self._console.is_terminal and time.monotonic() - self._printed_at > _LINE_SECONDS:
            self._console.print(f"{text} ({fraction:.0%})")
            self._printed_at = time.monotonic()

    def on_end(self, run: Any) -> None:
        self._bar.stop()
