"""The figure of a study: its scores against the order of the trials, and against each searched setting."""

import itertools
from collections.abc import Mapping
from typing import Any

from es_engine.experiments.plots import figures
from es_engine.experiments.tables import setting_name, setting_text
from es_engine.experiments.tuning.config import PLOT_FILE, StudyConfig
from es_engine.experiments.tuning.trials import Trial, best_trial, searched_settings
from es_engine.optimizers.parameters import Choice, Range

# The kinds of points, by their labels in the legend. A trial can be of several kinds.
_BASELINE = "first settings"
_BEST = "best"
_FINALIST = "in the final"
_FINISHED = "finished"
_PRUNED = "pruned, with its score then"
_FAILED = "failed"
_MARKERS: dict[str, dict[str, Any]] = {
    _BASELINE: {"marker": "s", "color": "black", "s": 18, "zorder": 4},
    _BEST: {"marker": "*", "color": figures.RED, "s": 90, "zorder": 5, "linewidths": 0},
    _FINALIST: {"marker": "D", "color": figures.ORANGE, "s": 14, "zorder": 4, "linewidths": 0},
    _FINISHED: {"marker": "o", "color": figures.BLUE, "s": 16, "zorder": 3, "linewidths": 0},
    _PRUNED: {"marker": "o", "color": "none", "edgecolors": figures.GREY, "s": 12},
    _FAILED: {"marker": "x", "color": figures.PINK, "s": 18, "clip_on": False},
}
_MOST_LEVEL_CHARACTERS = 32  # the names of choices are slanted if they need more room than this

_ScoresByKind = dict[str, dict[int, float | None]]  # then by trial number


def save_study_plot(config: StudyConfig, trials: list[Trial]) -> None:
    """Write the figure into the study's folder. At least one trial must have finished."""
    scores = _scores_by_kind(trials)
    with figures.styled():
        figure, panels = figures.new_figure(1 + len(config.space))
        history_panel, *setting_panels = panels
        legend = _draw_history(history_panel, scores, trials)
        for axes, (key, dimension) in zip(setting_panels, config.space.items(), strict=True):
            values = _values_by_trial(config, trials, key)
            axes.set_xlabel(setting_name(key))
            if isinstance(dimension, Choice):
                _draw_choices(axes, scores, dimension, values)
            else:
                _draw_range(axes, scores, dimension, values)
        for axes in panels:
            axes.set_ylim(history_panel.get_ylim())
            if axes.get_subplotspec().is_first_col():
                axes.set_ylabel("Score")
            figures.number_ticks(axes.yaxis)
        figure.suptitle(setting_text(config.first["env"]))
        figures.legend_below(figure, legend)
        figures.save(figure, config.folder / PLOT_FILE)


def _scores_by_kind(trials: list[Trial]) -> _ScoresByKind:
    best = best_trial(trials)
    assert best is not None
    finished = [trial for trial in trials if trial.state == "finished"]
    return {
        _BASELINE: {trial.number: trial.score for trial in finished if trial.is_baseline},
        _BEST: {best.number: best.deciding_score},
        _FINALIST: {trial.number: trial.final_score for trial in finished if trial.is_finalist},
        _FINISHED: {trial.number: trial.score for trial in finished},
        _PRUNED: {trial.number: trial.score for trial in trials if trial.state == "pruned"},
        _FAILED: {trial.number: None for trial in trials if trial.state == "failed"},
    }


def _values_by_trial(config: StudyConfig, trials: list[Trial], key: str) -> dict[int, Any]:
    """The values of one setting. A trial lacks an option that its algorithm does not have."""
    values = {}
    for trial in trials:
        settings = searched_settings(config, trial)
        if key in settings:
            values[trial.number] = settings[key]
    return values


def _draw_history(axes: Any, scores: _ScoresByKind, trials: list[Trial]) -> dict[str, Any]:
    """Draw the scores in the order of the trials, with a line for the best so far. Return the legend's entries."""
    legend = _scatter(axes, scores, {trial.number: trial.number for trial in trials})
    numbers = list(scores[_FINISHED])
    finished_scores = [score or 0.0 for score in scores[_FINISHED].values()]
    best_so_far = list(itertools.accumulate(finished_scores, max))
    # The line goes on to the last trial, even if that one did not finish.
    numbers.append(trials[-1].number)
    best_so_far.append(best_so_far[-1])
    axes.step(numbers, best_so_far, where="post", color=figures.BLUE, linewidth=0.8)
    axes.set_xlabel("Trial")
    figures.number_ticks(axes.xaxis, counts=True)
    return legend


def _draw_choices(axes: Any, scores: _ScoresByKind, dimension: Choice, values: dict[int, Any]) -> None:
    all_values = [*dimension.values, *values.values()]  # the baseline's value need not be among the choices
    names = list(dict.fromkeys(setting_text(value) for value in all_values))
    _scatter(axes, scores, {number: names.index(setting_text(value)) for number, value in values.items()})

    characters = len(names) * max(len(name) for name in names)
    slant = {"rotation": 30, "ha": "right"} if characters > _MOST_LEVEL_CHARACTERS else {}
    axes.set_xticks(range(len(names)), names, **slant)
    axes.set_xlim(-0.5, len(names) - 0.5)


def _draw_range(axes: Any, scores: _ScoresByKind, dimension: Range, values: dict[int, Any]) -> None:
    # The baseline's value may have no place on the axis: it can be a word such as "auto", or 0 on a log scale.
    xs = {number: value for number, value in values.items() if isinstance(value, int | float)}
    if dimension.log:
        axes.set_xscale("log")
        xs = {number: value for number, value in xs.items() if value > 0}
    _scatter(axes, scores, xs)
    figures.number_ticks(axes.xaxis, counts=isinstance(dimension.low, int))


def _scatter(axes: Any, scores: _ScoresByKind, x_by_trial: Mapping[int, float]) -> dict[str, Any]:
    """Draw the trials that have an x value. Return the legend's entries."""
    legend = {}
    for kind, score_by_trial in scores.items():
        numbers = [number for number in score_by_trial if number in x_by_trial]
        if not numbers:
            continue
        xs = [x_by_trial[number] for number in numbers]
        ys = [score_by_trial[number] or 0.0 for number in numbers]
        # A failed trial has no score. Under the transform of the x axis, its y of 0 is the panel's bottom edge.
        transform = axes.get_xaxis_transform() if kind == _FAILED else axes.transData
        legend[kind] = axes.scatter(xs, ys, transform=transform, **_MARKERS[kind])
        # Matplotlib would leave the points on that edge out of the horizontal limits.
        axes.update_datalim(list(zip(xs, ys, strict=True)), updatey=False)
    axes.autoscale_view()
    return legend
