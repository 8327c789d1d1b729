"""The table that compares groups of seeds by the level at which a metric ended."""

import statistics

from es_engine.experiments.run_logs import RunLog
from es_engine.experiments.scores import median_interval
from es_engine.experiments.seed_groups import GroupsByEnv, SeedGroup, all_groups, runs_of
from es_engine.experiments.tables import text_table
from es_engine.quantities import clock, counted
from es_engine.rollouts.step_info import LAST_PREFIX, MEAN_PREFIX
from es_engine.training.display import return_text, short_count

_HIGHEST_CONFIDENCE_SHOWN = 0.99  # rounding must not promise 100%


def comparison_table(groups_by_env: GroupsByEnv, metric: str) -> str:
    """A row for each group, and notes below on what else differs and on which simulator the figures come from."""
    runs = runs_of(all_groups(groups_by_env))
    simd_runs = [run for run in runs if run.settings["physics"] == "simd"]
    # A return in the SIMD simulator is not one in the user's environment, but a run's final evaluation is.
    # If one run needs its final evaluation, all runs give theirs, so that they compare like with like.
    uses_final_evaluations = bool(simd_runs) and metric == "eval_return"
    final_returns = _final_evaluation_returns(runs) if uses_final_evaluations else {}
    scores = {run: run.score(metric) for run in runs} | final_returns

    header = ["environment", "settings", "seeds", f"final {metric}", "interval (confidence)", "steps", "time"]
    rows = []
    for env, groups in groups_by_env.items():
        rows += [_row(env, group, scores) for group in groups]
    lines = [text_table(header, rows, word_columns=2)]

    for env, groups in groups_by_env.items():
        lines += [f"{group.label} on {env} also has {group.unlabelled}." for group in groups if group.unlabelled]
    if uses_final_evaluations:
        lines.append("A run's final return is that of its best policy, in Gymnasium.")
    unconfirmed = [run for run in simd_runs if run not in final_returns]
    if unconfirmed and not metric.startswith((MEAN_PREFIX, LAST_PREFIX)):  # Info may well come from Gymnasium.
        lines.append(f"The figure of {counted(len(unconfirmed), 'run')} is from the SIMD simulator, not Gymnasium.")
    return "\n".join(lines)


def _final_evaluation_returns(runs: list[RunLog]) -> dict[RunLog, float]:
    """The mean return of each run that has made its final evaluation."""
    returns = {run: run.final_evaluation_return() for run in runs}
    return {run: mean for run, mean in returns.items() if mean is not None}


def _row(env: str, group: SeedGroup, scores_by_run: dict[RunLog, float]) -> list[str]:
    scores = [scores_by_run[run] for run in group.runs]
    steps = [run.columns["timesteps"][-1] for run in group.runs]
    seconds = [run.columns["wall_time"][-1] for run in group.runs]
    unfinished = sum(not run.is_finished for run in group.runs)
    seeds = f"{len(scores)} ({unfinished} unfinished)" if unfinished else str(len(scores))
    return [env, group.label, seeds, *median_cells(scores, steps, seconds)]


def median_cells(scores: list[float], steps: list[float], seconds: list[float]) -> list[str]:
    """The last columns of a row: the median score, its interval, and the median steps and time."""
    return [
        return_text(statistics.median(scores)),
        _interval_text(scores),
        short_count(statistics.median(steps)),
        clock(statistics.median(seconds)),
    ]


def _interval_text(scores: list[float]) -> str:
    if len(scores) == 1:
        return "needs more seeds"
    interval = median_interval(scores)
    confidence = min(interval.confidence, _HIGHEST_CONFIDENCE_SHOWN)
    return f"{return_text(interval.low)} to {return_text(interval.high)} ({confidence:.0%})"
