"""What a study prints."""

import shlex
from collections import Counter

from es_engine.experiments.tables import setting_name, setting_text, text_table
from es_engine.experiments.tuning.config import BEST_FILE, PICTURE_FILE, StudyConfig
from es_engine.experiments.tuning.space import Choices, Range
from es_engine.experiments.tuning.trial_store import Trial
from es_engine.quantities import counted
from es_engine.training.config.schema import Flat
from es_engine.training.display import return_text

_ROWS = 10


def ranking(trials: list[Trial]) -> list[Trial]:
    """The best first: finalists, other finished trials, pruned ones, and failed ones."""
    ended = [trial for trial in trials if trial.state != "running"]
    return sorted(
        ended, key=lambda each: (each.state == "failed", not each.final_scores, -each.share, -(each.sort_key or 0))
    )


def best_trial(trials: list[Trial]) -> Trial | None:
    return next((trial for trial in ranking(trials) if trial.state == "finished"), None)


def values_of(design: StudyConfig, trial: Trial) -> Flat:
    """The searched settings, also for the first trial, which changed none."""
    return trial.changes if trial.number else {key: design.first[key] for key in design.space if key in design.first}


def opening(design: StudyConfig, trials: list[Trial], ranks: int) -> str:
    first, ended = design.first, len(ranking(trials))
    budget = " or ".join(f"{total:,} {key.removeprefix('time')}" for key, total in design.budget.items())
    seeds = f"{counted(design.seeds, 'seed')} of its own"
    final = f"the best {design.finalists:,} again, on {len(design.final_seeds):,} new seeds"
    space = [f"{setting_name(key)}: {_described(dimension)}" for key, dimension in design.space.items()]
    rows = [
        ("task", f"{first['env']}, {first['algorithm']}, {first['policy']}"),
        *zip(["space", *[""] * len(space)], space, strict=False),
        ("trials", f"{design.trials:,}, each on {seeds} for up to {budget}"),
        *[("final", final)] * bool(design.finalists),
        ("ranks", f"{ranks:,}"),
        ("folder", f"{design.folder}" + f", resuming with {ended:,} trials done" * bool(trials)),
    ]
    return "\n".join(f"{label:<10} {text}" for label, text in rows)


def progress(design: StudyConfig, trial: Trial) -> str:
    values = ", ".join(f"{setting_name(key)} {setting_text(value)}" for key, value in values_of(design, trial).items())
    outcome = f"failed: {trial.failure}" if trial.failure else f"{_state(trial)} with {return_text(trial.score)}"
    if trial.final_scores:
        outcome = f"has {return_text(trial.final_score)} in the final"
    return f"trial {trial.number} ({values or 'the first settings'}) {outcome}"


def closing(design: StudyConfig, trials: list[Trial]) -> str:
    """The best trials and the first, and what to do with the result."""
    ranked, rows = ranking(trials), []
    final = any(trial.final_scores for trial in trials)
    for trial in [trial for place, trial in enumerate(ranked) if place < _ROWS or trial.number == 0]:
        values = values_of(design, trial)
        cells = [f"{trial.number}" + " (start)" * (trial.number == 0), _state(trial)]
        cells += _figures(trial.final_score, trial.final_scores) * final + _figures(trial.score, trial.scores)
        rows.append(cells + [setting_text(values.get(key, "")) for key in design.space])
    figures = ["final", "range of seeds"] * final + ["score", "range of seeds"]
    header = ["trial", "state", *figures, *map(setting_name, design.space)]
    states = Counter(trial.state for trial in ranked)
    lines = ["", text_table(header, rows, left=(0, 1)), ""]
    lines.append(f"Trials: {', '.join(f'{number:,} {state}' for state, number in states.items())}.")
    if best := best_trial(trials):
        path, unseen = shlex.quote(str(design.folder / BEST_FILE)), design.trial_seeds(len(trials)).start
        lines.append(f"The best is trial {best.number}. The plot is {design.folder / PICTURE_FILE}")
        lines.append(f"Its score includes luck, so try it on a new seed: es-train {path} --seed {unseen}")
    return "\n".join(lines)


def _figures(score: float | None, scores: tuple[float, ...]) -> list[str]:
    return [return_text(score), f"{return_text(min(scores))} to {return_text(max(scores))}"] if scores else ["", ""]


def _state(trial: Trial) -> str:
    return f"pruned at {trial.share:.0%}" if trial.state == "pruned" else trial.state


def _described(dimension: Choices | Range) -> str:
    if isinstance(dimension, Choices):
        return " | ".join(map(setting_text, dimension.values[:_ROWS])) + " | ..." * (len(dimension.values) > _ROWS)
    steps = f" in steps of {dimension.step:g}" if dimension.step else ", on a log scale" * dimension.log
    return f"{dimension.low:g} to {dimension.high:g}{steps}"
