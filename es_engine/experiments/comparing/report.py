"""The text that a comparison prints: a header, a line for each run, and the table."""

from collections import Counter

from es_engine.experiments.comparing.config import ComparisonConfig
from es_engine.experiments.comparing.results import RunResult, by_kind
from es_engine.experiments.comparison import median_cells
from es_engine.experiments.tables import setting_text, text_table
from es_engine.quantities import clock, counted
from es_engine.training.config.validate import validate
from es_engine.training.display import return_text, short_count
from es_engine.training.summary import labelled_lines, stops_text

_HEADER = ["task", "algorithm", "policy", "finished", "median return", "interval (confidence)", "steps", "time"]
_OWN = "each task's own"


def header(config: ComparisonConfig, results: list[RunResult], ranks: int) -> str:
    rows: list[tuple[str, str]] = []
    for name, task in config.tasks.items():
        rows.append(("" if rows else "tasks", f"{name}, until {stops_text(validate(task.shared))}"))
    rows.append(("algorithms", "  ".join(config.algorithms) or _OWN))
    rows.append(("policies", "  ".join(config.policies) or _OWN))
    rows.append(("runs", f"{len(results):,}, with {counted(config.seeds, 'seed')} of each kind"))
    rows.append(("ranks", f"{ranks:,}"))
    finished = sum(result.status == "finished" for result in results)
    resuming = f", resuming with {counted(finished, 'run')} finished" if finished else ""
    rows.append(("folder", f"{config.folder}{resuming}"))
    return labelled_lines(rows)


def run_line(result: RunResult) -> str:
    name = f"{result.task}, {result.algorithm}, {result.policy}, seed {result.seed}"
    if result.status == "failed":
        return f"{name} failed: {result.error}"
    cost = f"{short_count(result.timesteps)} steps in {clock(result.seconds)}"
    return f"{name}: {return_text(result.return_mean)} after {cost}"


def table(results: list[RunResult]) -> str:
    """A row for each task, algorithm and policy. Its figures are those of the finished runs."""
    rows = [[*map(setting_text, kind), *_figures(seeds)] for kind, seeds in by_kind(results).items()]
    lines = [text_table(_HEADER, rows, word_columns=3)]
    lines.append("A return is the mean of a run's saved policy in the environment itself. Steps and time are medians.")
    missing = Counter(result.status for result in results if result.status != "finished")
    if missing:
        counts = " and ".join(f"{count:,} {status}" for status, count in missing.items())
        lines.append(f"* The figures leave out runs, {counts}, and so may be biased.")
    return "\n".join(lines)


def _figures(seeds: list[RunResult]) -> list[str]:
    finished = [result for result in seeds if result.status == "finished"]
    count = f"{len(finished)} of {len(seeds)}"
    if len(finished) < len(seeds):
        count = f"* {count}"
    if not finished:
        return [count, "", "", "", ""]
    returns = [result.return_mean for result in finished if result.return_mean is not None]
    steps: list[float] = [result.timesteps for result in finished]
    return [count, *median_cells(returns, steps, [result.seconds for result in finished])]
