"""Step 2, merge: put one layer over another, and the user's flags over the user's file.

The upper layer wins. Each rule that does more than that is a function here. A rule records what it did in an origin:
as a note if it changed or dropped a value that the user wrote, and otherwise as a reason.
"""

from collections.abc import Callable

from es_engine.errors import UsageError
from es_engine.policies.network_names import network_name
from es_engine.quantities import count
from es_engine.references import search_in
from es_engine.training.algorithms import Algorithm, find_algorithm
from es_engine.training.config.layers import DEFAULT, ConfigLayer
from es_engine.training.config.learner_table import replaced_options
from es_engine.training.config.parse import Request
from es_engine.training.config.schema import MUTABLE_ON_RESUME, OPTION, STOPS
from es_engine.training.config.target import env_name
from es_engine.training.presets import preset_name
from es_engine.validation import shown

_POPULATION = "optimizer.population"
_TOP = "optimizer.top"
_SPELLINGS: dict[str, Callable[[str], str]] = {
    "env": env_name,
    "preset": preset_name,
    "policy": network_name,
    "algorithm": str,
}


def merge(request: Request) -> ConfigLayer:
    """The user's own settings, with each name in its one spelling."""
    given = overlay(_reopen_physics(request), request.flags)
    given = _spell_names(given)
    given = _drop_options_of_other_algorithm(request, given)
    return _note_unused_preset(request, given)


def overlay(lower: ConfigLayer, upper: ConfigLayer) -> ConfigLayer:
    """`upper` over `lower`, with the rules that hold between any two layers."""
    lower = _scale_top(lower, upper).without(replaced_options(lower, upper))
    lower, upper = _replace_stops(lower, upper)
    return lower | upper


def requested_algorithm(request: Request, name: str) -> Algorithm:
    """The algorithm with this name, or the class that the user passed."""
    return search_in(request.folders, find_algorithm, request.objects.get("algorithm", name))


def listed(layer: ConfigLayer) -> str:
    """Such as `timesteps = 100 (file), target_return = 5 (preset)`."""
    return ", ".join(f"{key} = {shown(value)} ({layer.origin(key).source})" for key, value in layer.items())


def _replace_stops(lower: ConfigLayer, upper: ConfigLayer) -> tuple[ConfigLayer, ConfigLayer]:
    """Any stop replaces all stops of the lower layer. Otherwise a preset's `timesteps` could end a longer run early."""
    new_stops = list(upper.only(STOPS))
    if not new_stops:
        return lower, upper
    dropped = lower.only(STOPS).without(new_stops)
    origins = dropped.origins.values()
    if any(origin.is_users for origin in origins):
        upper = upper.with_note(new_stops[0], f"replaces {listed(dropped)}")
    elif any(origin.source != DEFAULT.source for origin in origins):
        upper = upper.with_reason(new_stops[0], f"replaces {listed(dropped)}")
    return lower.without(STOPS), upper


def _scale_top(lower: ConfigLayer, upper: ConfigLayer) -> ConfigLayer:
    """With another population, ARS keeps the same fraction of its directions: 4 of 16 becomes 8 of 32."""
    top = count(lower.get(_TOP))
    old_population = count(lower.get(_POPULATION))
    new_population = count(upper.get(_POPULATION))
    if not all(isinstance(number, int) and number > 0 for number in (top, old_population, new_population)):
        return lower
    scaled = max(1, top * new_population // old_population)
    origin = lower.origin(_TOP)
    if scaled != top:
        change = f"scaled with population, from {top} for a population of {old_population}"
        origin = origin.noting(change) if origin.is_users else origin.because(change)
    return lower.with_value(_TOP, scaled, origin)


def _reopen_physics(request: Request) -> ConfigLayer:
    """The file's settings, with a complete file's `simd` read as `auto` if flags change what is trained.

    That `simd` usually records what `auto` chose, and a flag such as `--no-compile` may rule it out.
    """
    file = request.file
    changing_flags = request.flags.keys() - MUTABLE_ON_RESUME - {"seed"}
    if not (request.complete and file.get("physics") == "simd" and changing_flags):
        return file
    origin = file.origin("physics").noting("the file's simd is read as auto, because flags change the run")
    return file.with_value("physics", "auto", origin)


def _spell_names(given: ConfigLayer) -> ConfigLayer:
    for key, spell in _SPELLINGS.items():
        if key not in given:
            continue
        name = given[key]
        if not isinstance(name, str):
            raise UsageError(f"{key} must be a name, got {name!r:.80}")
        given = given.with_value(key, spell(name.strip()), given.origin(key))
    return given


def _drop_options_of_other_algorithm(request: Request, given: ConfigLayer) -> ConfigLayer:
    """A complete file has every option of its own algorithm. They do not apply to one that a flag names instead."""
    if not (request.complete and "algorithm" in request.flags):
        return given
    try:
        algorithm = requested_algorithm(request, given["algorithm"])
    except UsageError:  # A later step reports this, or finds the class in the folders of a stored run.
        return given
    dropped = given.starting_with(OPTION).without(request.flags)
    if algorithm.name == request.file.get("algorithm") or not dropped:
        return given
    names = ", ".join(key.removeprefix(OPTION) for key in dropped)
    note = f"drops the file's options, which are for another algorithm: {names}"
    return given.without(dropped).with_note("algorithm", note)


def _note_unused_preset(request: Request, given: ConfigLayer) -> ConfigLayer:
    """No preset is added to a complete file, even if a flag names one."""
    if not (request.complete and request.file and "preset" in request.flags):
        return given
    if given["preset"] in ("none", request.file.get("preset")):
        return given
    return given.with_note("preset", "has no effect, because the file holds every setting")
