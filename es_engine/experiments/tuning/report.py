"""The text that a study prints: a header, a line for each trial, and a summary."""

import shlex
from collections import Counter

from es_engine.experiments.tables import setting_name, setting_text, text_table
from es_engine.experiments.tuning.config import BEST_FILE, PLOT_FILE, StudyConfig
from es_engine.experiments.tuning.trials import Trial, best_trial, ranking, searched_settings
from es_engine.optimizers.parameters import Choice, Range
from es_engine.quantities import counted
from es_engine.training.display import return_text
from es_engine.training.summary import labelled_lines

_MOST_TRIALS_SHOWN = 10
_MOST_CHOICES_SHOWN = 10
_BUDGET_UNITS = {"generations": "generations", "timesteps": "steps"}


def header(config: StudyConfig, trials: list[Trial], ranks: int) -> str:
    """What the study is about to do. `trials` are those of a study that resumes."""
    first = config.first
    rows = [("task", f"{first['env']}, {first['algorithm']}, {first['policy']}")]
    for index, (key, dimension) in enumerate(config.space.items()):
        label = "space" if index == 0 else ""
        rows.append((label, f"{setting_name(key)}: {_dimension_text(dimension)}"))

    budget = " or ".join(f"{total:,} {_BUDGET_UNITS[key]}" for key, total in config.budget.items())
    rows.append(("trials", f"{config.trials:,}, each on {counted(config.seeds, 'seed')} of its own for up to {budget}"))
    if config.finalists:
        rows.append(("final", f"the best {config.finalists:,} again, on {len(config.final_seeds):,} new seeds"))
    rows.append(("ranks", f"{ranks:,}"))

    folder = str(config.folder)
    if trials:
        folder += f", resuming with {len(ranking(trials)):,} trials done"
    rows.append(("folder", folder))
    rows += [("note", note) for note in config.notes]
    return labelled_lines(rows)


def trial_line(config: StudyConfig, trial: Trial) -> str:
    """Such as `trial 7 (sigma 0.1) pruned at 25% with 31.0`, for a trial that has just ended."""
    settings = searched_settings(config, trial)
    values = ", ".join(f"{setting_name(key)} {setting_text(value)}" for key, value in settings.items())
    if trial.is_finalist:
        outcome = f"has {return_text(trial.final_score)} in the final"
    elif trial.failure:
        outcome = f"failed: {trial.failure}"
    else:
        outcome = f"{_state_text(trial)} with {return_text(trial.score)}"
    return f"trial {trial.number} ({values or 'the first settings'}) {outcome}"


def summary(config: StudyConfig, trials: list[Trial]) -> str:
    """A table of the best trials and the baseline, and what to do with the result."""
    ranked = ranking(trials)
    states = Counter(trial.state for trial in ranked)
    counts = ", ".join(f"{count:,} {state}" for state, count in states.items())
    lines = ["", _trial_table(config, ranked), "", f"Trials: {counts}."]

    best = best_trial(trials)
    if best is not None:
        best_file = shlex.quote(str(config.folder / BEST_FILE))
        unused_seed = config.trial_seeds(len(trials)).start
        lines.append(f"The best is trial {best.number}. The plot is {config.folder / PLOT_FILE}")
        lines.append(f"Its score includes luck, so try it on a new seed: es-train {best_file} --seed {unused_seed}")
    return "\n".join(lines)


def _trial_table(config: StudyConfig, ranked: list[Trial]) -> str:
    shown = ranked[:_MOST_TRIALS_SHOWN]
    shown += [trial for trial in ranked[_MOST_TRIALS_SHOWN:] if trial.is_baseline]
    has_final = any(trial.is_finalist for trial in ranked)

    titles = ["trial", "state"]
    if has_final:
        titles += ["final", "range of seeds"]
    titles += ["score", "range of seeds"]
    titles += [setting_name(key) for key in config.space]
    rows = [_trial_row(config, trial, has_final) for trial in shown]
    return text_table(titles, rows, word_columns=2)


def _trial_row(config: StudyConfig, trial: Trial, has_final: bool) -> list[str]:
    name = f"{trial.number} (start)" if trial.is_baseline else str(trial.number)
    cells = [name, _state_text(trial)]
    if has_final:
        cells += _score_cells(trial.final_score, trial.final_seed_scores)
    cells += _score_cells(trial.score, trial.seed_scores)
    settings = searched_settings(config, trial)
    cells += [setting_text(settings.get(key, "")) for key in config.space]
    return cells


def _score_cells(score: float | None, seed_scores: tuple[float, ...]) -> list[str]:
    if not seed_scores:
        return ["", ""]
    return [return_text(score), f"{return_text(min(seed_scores))} to {return_text(max(seed_scores))}"]


def _state_text(trial: Trial) -> str:
    if trial.state == "pruned":
        return f"pruned at {trial.budget_fraction:.0%}"
    return trial.state


def _dimension_text(dimension: Choice | Range) -> str:
    if isinstance(dimension, Choice):
        choices = [setting_text(value) for value in dimension.values[:_MOST_CHOICES_SHOWN]]
        if len(dimension.values) > _MOST_CHOICES_SHOWN:
            choices.append("...")
        return " | ".join(choices)
    text = f"{dimension.low:g} to {dimension.high:g}"
    if dimension.step:
        return f"{text} in steps of {dimension.step:g}"
    if dimension.log:
        return f"{text}, on a log scale"
    return text
