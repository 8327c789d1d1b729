"""The table that a training run prints before it begins."""

from es_engine.cluster import Pool
from es_engine.quantities import counted
from es_engine.training.config.learner_table import learner_entries
from es_engine.training.config.schema import Settings
from es_engine.training.preparation import Prepared
from es_engine.training.problem import Problem

_SHOWN_OPTIONS = ("population", "sigma", "learning_rate")


def summary(prepared: Prepared, pool: Pool, generation: int) -> str:
    """`generation` is that of the checkpoint, or 0 for a new run."""
    settings = prepared.settings
    problem = prepared.problem
    folder = str(prepared.folder.name)
    if generation:
        folder += f", resuming after generation {generation:,}"
    rows = [
        ("task", _task(settings, problem)),
        *problem.summary(),
        ("policy", _policy(settings, problem)),
        ("algorithm", _algorithm(settings)),
        *_learners(settings, problem),
        ("until", stops_text(settings)),
        ("ranks", _ranks(pool)),
        ("folder", folder),
        *(("note", note) for note in prepared.notes),
    ]
    return labelled_lines(rows)


def labelled_lines(rows: list[tuple[str, str]]) -> str:
    """The form in which a run, a study and a comparison say what they are about to do."""
    return "\n".join(f"{label:<10} {text}" for label, text in rows)


def _task(settings: Settings, problem: Problem) -> str:
    text = f"{settings.env}, up to {problem.limit:,} steps an episode"
    if problem.has_default_limit:
        text += " (the default; set rollout.max_steps)"
    return text


def _policy(settings: Settings, problem: Problem) -> str:
    text = f"{settings.policy}, {len(problem.policies.weights):,} parameters"
    count = len(problem.policies)
    return f"{count} × {text}" if count > 1 else text


def _algorithm(settings: Settings) -> str:
    parts = [settings.algorithm]
    for key in _SHOWN_OPTIONS:
        value = settings.optimizer.get(key)
        if isinstance(value, int | float):  # A user's optimizer may take anything under these names.
            parts.append(f"{key.replace('_', ' ')} {value:g}")
    parts.append(f"seed {settings.seed}")
    return ", ".join(parts)


def _learners(settings: Settings, problem: Problem) -> list[tuple[str, str]]:
    entries = learner_entries(settings)
    if not entries:
        return []
    parts = [
        f"{name}: {entries[name].algorithm if name in entries else settings.algorithm}" for name in problem.policies
    ]
    return [("learners", ", ".join(parts))]


def stops_text(settings: Settings) -> str:
    stops = []
    if settings.generations:
        stops.append(counted(settings.generations, "generation"))
    if settings.timesteps:
        stops.append(counted(settings.timesteps, "step"))
    if settings.target_return is not None:
        stops.append(f"a return of {settings.target_return:g}")
    return " or ".join(stops)


def _ranks(pool: Pool) -> str:
    per_node = pool.ranks_per_node
    if len(per_node) == 1:
        text = f"{per_node[0]} on 1 node"
    else:
        fewest, most = min(per_node), max(per_node)
        each = str(most) if fewest == most else f"{fewest} to {most}"
        text = f"{sum(per_node):,} on {len(per_node)} nodes, {each} a node"
    return f"{text} ({pool.advice})" if pool.advice else text
