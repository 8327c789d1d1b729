"""The settings that end a training run: `generations`, `timesteps` and `target_return`."""

import dataclasses

from es_engine.quantities import counted
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree
from es_engine.training.config.schema import STOPS, Settings
from es_engine.training.evaluator import PolicyEvaluator


def stop_reached(settings: Settings, latest: Metrics, evaluator: PolicyEvaluator) -> str | None:
    """The first of the settings' stops that the run has reached, in words."""
    if evaluator.has_reached(settings.target_return):
        return f"reached the target return of {settings.target_return:g}"
    if settings.generations is not None and latest.get("generation", 0) >= settings.generations:
        return f"reached {counted(settings.generations, 'generation')}"
    if settings.timesteps is not None and latest.get("timesteps", 0) >= settings.timesteps:
        return f"reached {counted(settings.timesteps, 'step')}"
    return None


def without_passed_stops(settings: Settings, stored: Tree, latest: Metrics, evaluator: PolicyEvaluator) -> Settings:
    """The settings for a resume, with stops that describe where the run really ends.

    A run with 15 generations that is resumed with `--generations 10` stops at once and keeps all 15. If config.toml
    then said 10, it would repeat a shorter run. So the stored stops stay, or else the stop becomes 15 generations.
    """
    stored_stops: Tree = {key: stored.get(key) for key in STOPS}
    new_stops = {key: getattr(settings, key) for key in STOPS}
    # The target is left out, because the best policy may be evaluated again with other evaluation settings.
    counts_only = dataclasses.replace(settings, target_return=None)
    if new_stops == stored_stops or not stop_reached(counts_only, latest, evaluator):
        return settings

    if settings.eval_episodes != stored["eval_episodes"] or not evaluator.enabled:
        stored_stops["target_return"] = None
    with_stored_stops = dataclasses.replace(settings, **stored_stops)
    if stop_reached(with_stored_stops, latest, evaluator):
        return with_stored_stops
    return dataclasses.replace(settings, generations=latest["generation"], timesteps=None, target_return=None)
