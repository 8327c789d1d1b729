"""The settings that end a training run: `generations`, `timesteps` and `target_return`."""

import dataclasses

from es_engine.quantities import counted
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree, keys
from es_engine.training.config.layers import DEFAULT, ConfigLayer
from es_engine.training.config.resolve import Resolved, stored_layer
from es_engine.training.config.schema import STOPS, Flat, Settings
from es_engine.training.evaluator import PolicyEvaluator
from es_engine.training.problem import Problem

TARGET_REASON = "reached the target return"


def stop_reached(settings: Settings, latest: Metrics, evaluator: PolicyEvaluator) -> str | None:
    """The first of the settings' stops that the run has reached, in words."""
    if evaluator.has_reached(settings.target_return):
        return f"{TARGET_REASON} of {settings.target_return:g}"
    return _count_reached(settings, latest)


def _count_reached(settings: Settings, latest: Metrics) -> str | None:
    if settings.generations is not None and latest.get("generation", 0) >= settings.generations:
        return f"reached {counted(settings.generations, 'generation')}"
    if settings.timesteps is not None and latest.get("timesteps", 0) >= settings.timesteps:
        return f"reached {counted(settings.timesteps, 'step')}"
    return None


def without_passed_stops(resolved: Resolved, checkpoint: Tree, problem: Problem) -> Resolved:
    """The settings for a resume, with stops that describe where the run really ends.

    A run with 15 generations that is resumed with `--generations 10` stops at once and keeps all 15. If config.toml
    then said 10, it would repeat a shorter run. So the stored stops stay, or else the stop becomes 15 generations.
    """
    settings = resolved.settings
    latest = checkpoint["latest"]
    # The target is left out, because the best policy may be evaluated again with other evaluation settings.
    if not _count_reached(settings, latest):
        return resolved
    stored_stops = stored_layer(checkpoint).only(STOPS)
    if _stops_of(settings) == dict(stored_stops):
        return resolved

    evaluator = PolicyEvaluator(problem, settings)
    evaluator.load_state(checkpoint[keys.EVALUATOR])
    if settings.eval_episodes != checkpoint["settings"]["eval_episodes"] or not evaluator.enabled:
        stored_stops = stored_stops.without(["target_return"])
    with_stored_stops = _with_stops(resolved, stored_stops)
    if stop_reached(with_stored_stops.settings, latest, evaluator):
        return with_stored_stops
    origin = DEFAULT.because("where the run ended, as it had passed the stop that a resume asked for")
    return _with_stops(resolved, ConfigLayer.of({"generations": latest["generation"]}, origin))


def passed_stops_note(requested: Settings, used: Settings) -> list[str]:
    """A note for the user, if `without_passed_stops` has changed the stops."""
    if _stops_of(requested) == _stops_of(used):
        return []
    return [f"{_stops_text(requested)}: the run has come that far already, so it ends now, with {_stops_text(used)}"]


def _with_stops(resolved: Resolved, stops: ConfigLayer) -> Resolved:
    if _stops_of(resolved.settings) == dict(stops):
        return resolved
    values: Flat = {key: stops.get(key) for key in STOPS}
    origins = {key: origin for key, origin in resolved.origins.items() if key not in STOPS}
    settings = dataclasses.replace(resolved.settings, **values)
    return dataclasses.replace(resolved, settings=settings, origins=origins | stops.origins)


def _stops_of(settings: Settings) -> Flat:
    return {key: value for key, value in settings.flat().items() if key in STOPS}


def _stops_text(settings: Settings) -> str:
    return " or ".join(f"{key} = {value}" for key, value in _stops_of(settings).items())
