"""The learning curves of a comparison: a panel for each task, and a curve for each algorithm and policy."""

from pathlib import Path

from es_engine.experiments.comparing.config import CURVES_FILE
from es_engine.experiments.comparing.results import RunResult, by_kind
from es_engine.experiments.plots import figures
from es_engine.experiments.plots.curves import draw_curves
from es_engine.experiments.plots.plot import default_metric
from es_engine.experiments.run_logs import load_run_logs
from es_engine.experiments.seed_groups import GroupsByEnv, SeedGroup
from es_engine.experiments.tables import setting_text


def save_curves(folder: Path, results: list[RunResult]) -> bool:
    """Return whether there was anything to draw."""
    begun = [result for result in results if result.generations]
    if not begun:
        return False
    logs = {result: log for result in begun for log in load_run_logs(folder / result.folder)}
    metric = default_metric(list(logs.values()))

    groups_by_task: GroupsByEnv = {}
    drawable = [result for result, log in logs.items() if metric in log.columns]
    for (task, algorithm, policy), seeds in by_kind(drawable).items():
        label = f"{setting_text(algorithm)}, {setting_text(policy)}"
        groups_by_task.setdefault(task, []).append(SeedGroup(label, [logs[result] for result in seeds]))
    if not groups_by_task:
        return False
    with figures.styled():
        figures.save(draw_curves(groups_by_task, "timesteps", metric), folder / CURVES_FILE)
    return True
