"""A study's scores, against the order of the trials and against each searched setting."""

import dataclasses
import itertools
from typing import Any

from es_engine.experiments.plots import canvas
from es_engine.experiments.tables import setting_name, setting_text
from es_engine.experiments.tuning.config import PICTURE_FILE, StudyConfig
from es_engine.experiments.tuning.report import best_trial, values_of
from es_engine.experiments.tuning.space import Choices
from es_engine.experiments.tuning.trial_store import Trial

_MARKS: dict[str, dict[str, Any]] = {
    "first settings": {"marker": "s", "color": "black", "s": 18, "zorder": 4},
    "best": {"marker": "*", "color": canvas.COLOURS[1], "s": 90, "zorder": 5, "linewidths": 0},
    "in the final": {"marker": "D", "color": canvas.COLOURS[4], "s": 14, "zorder": 4, "linewidths": 0},
    "finished": {"marker": "o", "color": canvas.COLOURS[0], "s": 16, "zorder": 3, "linewidths": 0},
    "pruned, with its score then": {"marker": "o", "color": "none", "edgecolors": canvas.GREY, "s": 12},
    "failed": {"marker": "x", "color": canvas.COLOURS[3], "s": 18, "clip_on": False},
}


def draw_study(design: StudyConfig, trials: list[Trial]) -> None:
    """For a study in which some trial has finished."""
    best = best_trial(trials)
    finished = [trial for trial in trials if trial.state == "finished"]
    pruned, failed = ([trial for trial in trials if trial.state == state] for state in ("pruned", "failed"))
    first = [trial for trial in finished if trial.number == 0]
    winners = [dataclasses.replace(best, score=best.sort_key)] if best else []
    finalists = [dataclasses.replace(trial, score=trial.sort_key) for trial in finished if trial.final_scores]
    kinds = dict(zip(_MARKS, [first, winners, finalists, finished, pruned, failed], strict=True))
    with canvas.styled():
        figure, (history, *panels) = canvas.panels(1 + len(design.space))
        entries = _scatter(history, kinds, {trial.number: trial.number for trial in trials})
        record = list(itertools.accumulate((trial.score or 0.0 for trial in finished), max))
        numbers = [*(trial.number for trial in finished), trials[-1].number]
        history.step(numbers, [*record, record[-1]], where="post", color=canvas.COLOURS[0], linewidth=0.8)
        history.set_xlabel("Trial")
        canvas.number_ticks(history.xaxis, counts=True)
        for axes, key in zip(panels, design.space, strict=True):
            _against_setting(axes, design, key, kinds, trials)
        for axes in figure.axes:
            axes.set_ylim(history.get_ylim())
            axes.set_ylabel("Score" * axes.get_subplotspec().is_first_col())
            canvas.number_ticks(axes.yaxis)
        figure.suptitle(setting_text(design.first["env"]))
        canvas.legend_below(figure, entries)
        canvas.save(figure, design.folder / PICTURE_FILE)


def _against_setting(
    axes: Any, design: StudyConfig, key: str, kinds: dict[str, list[Trial]], trials: list[Trial]
) -> None:
    dimension = design.space[key]
    values = {trial.number: found[key] for trial in trials if key in (found := values_of(design, trial))}
    axes.set_xlabel(setting_name(key))
    if isinstance(dimension, Choices):
        names = list(dict.fromkeys(map(setting_text, [*dimension.values, *values.values()])))
        _scatter(axes, kinds, {number: names.index(setting_text(value)) for number, value in values.items()})
        crowded = {"rotation": 30, "ha": "right"} if len(names) * max(map(len, names)) > 32 else {}
        axes.set_xticks(range(len(names)), names, **crowded)
        axes.set_xlim(-0.5, len(names) - 0.5)
    else:
        if dimension.log:
            axes.set_xscale("log")
        numbers = {number: value for number, value in values.items() if isinstance(value, int | float)}
        _scatter(axes, kinds, {number: value for number, value in numbers.items() if value > 0 or not dimension.log})
        canvas.number_ticks(axes.xaxis, counts=isinstance(dimension.low, int))


def _scatter(axes: Any, kinds: dict[str, list[Trial]], places: dict[int, Any]) -> dict[str, Any]:
    """Failed trials have no score, and lie on the axis."""
    entries = {}
    for name, members in kinds.items():
        if shown := [trial for trial in members if trial.number in places]:
            xs, ys = [places[trial.number] for trial in shown], [trial.score or 0.0 for trial in shown]
            transform = axes.get_xaxis_transform() if name == "failed" else axes.transData
            entries[name] = axes.scatter(xs, ys, transform=transform, **_MARKS[name])
            axes.update_datalim(list(zip(xs, ys, strict=True)), updatey=False)  # those on the axis count too
    axes.autoscale_view()
    return entries
