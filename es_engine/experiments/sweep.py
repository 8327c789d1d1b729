"""Measuring a saved policy at several values of one argument of its environment."""

import json
from dataclasses import dataclass
from typing import Any

from es_engine.cluster import Pool
from es_engine.experiments.saved import EvaluationReport, SavedPolicy, evaluate_saved
from es_engine.experiments.sweep_values import Sweep
from es_engine.experiments.tables import setting_text, text_table
from es_engine.quantities import counted
from es_engine.rollouts.step_info import warn_of_missing
from es_engine.storage import Tree
from es_engine.storage.tags import as_lists
from es_engine.training.display import return_text


@dataclass(frozen=True)
class SweepReport:
    """What `es-eval --sweep` prints: a table with `str`, or JSON with `tree`."""

    sweep: Sweep
    reports: list[EvaluationReport]  # one for each value

    @property
    def has_returns(self) -> bool:
        return any(report.has_returns for report in self.reports)

    @property
    def title(self) -> str:
        first = self.reports[0]
        return f"{first.env}: {counted(first.evaluation.episodes, 'episode')} at each value, on the same seeds"

    @property
    def labels(self) -> list[str]:
        """Each value as text. A number keeps all its digits, so that close ones differ."""
        return [str(value) if isinstance(value, float) else setting_text(value) for value in self.sweep.values]

    def tree(self) -> Tree:
        text = json.dumps(as_lists(self.sweep.values))
        values = json.loads(text, parse_constant=lambda name: str(float(name)))  # JSON has no infinity or NaN.
        return {"sweep": self.sweep.key, "values": values, "results": [report.tree() for report in self.reports]}

    def __str__(self) -> str:
        rows = [_cells(report) for report in self.reports]
        if not any(report.evaluation.failed for report in self.reports):
            for cells in rows:
                del cells["failed"]
        lines = [[label, *cells.values()] for label, cells in zip(self.labels, rows, strict=True)]
        return f"{self.title}\n{text_table([self.sweep.key, *rows[0]], lines, word_columns=1)}"


def run_sweep(
    pool: Pool,
    saved: SavedPolicy,
    sweep: Sweep,
    env_args: dict[str, Any],
    episodes: int,
    seed: int,
    info: tuple[str, ...],
) -> SweepReport:
    """Every environment is made once before the first episode, so that a value that it refuses costs no time."""
    problems = []
    for value in sweep.values:
        problem = saved.problem(env_args | {sweep.key: value})
        problem.runner_spec.env_factory.shared.close()
        problems.append(problem)
    report = SweepReport(sweep, [evaluate_saved(pool, problem, episodes, seed, info) for problem in problems])
    if report.has_returns:
        keys = {key for each in report.reports for key in each.evaluation.info_keys}
        warn_of_missing(info, keys, report.reports[0].env)
    return report


def _cells(report: EvaluationReport) -> dict[str, str]:
    """A row of the table, by the heads of the columns."""
    evaluation = report.evaluation
    return {
        "return": return_text(evaluation.mean),
        "std": return_text(evaluation.std),
        "length": f"{report.mean_length:,.1f}",
        "ended early": "none" if report.ended_early is None else f"{report.ended_early:.1%}",
        "failed": f"{evaluation.failed:,}",
        **{metric: return_text(figure) for metric, figure in evaluation.info.items()},
    }
