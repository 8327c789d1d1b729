"""Runs the steps from a request to valid settings, for a new run and for a resumed one."""

import contextlib
import dataclasses
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from es_engine.errors import UsageError
from es_engine.rollouts.simd.choice import Physics
from es_engine.storage import Tree, keys
from es_engine.storage.tags import as_lists, untagged
from es_engine.training.algorithms import Algorithm
from es_engine.training.config.derive import default_of, derive
from es_engine.training.config.files import ADDED_LAYER
from es_engine.training.config.layers import CHECKPOINT, DEFAULT, ConfigLayer, Origin
from es_engine.training.config.learner_table import check_algorithm_takes_learners
from es_engine.training.config.merge import merge, overlay, requested_algorithm
from es_engine.training.config.parse import Request
from es_engine.training.config.preset_choice import NO_TABLE, ChosenPreset
from es_engine.training.config.schema import LEARNER, MUTABLE_ON_RESUME, OPTION, STOPS, Settings, flatten
from es_engine.training.config.validate import check_option_names, checked_setting, validate
from es_engine.validation import shown

ORIGINS_KEY = "origins"
"""The checkpoint's key for the origins of its settings. A checkpoint of release 0.1.0 does not have this key."""


@dataclass(frozen=True)
class Resolved:
    """Valid settings, with all that was found out on the way to them."""

    settings: Settings
    origins: Mapping[str, Origin]
    """By dotted key, for every value of `settings`."""
    algorithm: Algorithm
    folders: tuple[str, ...]
    """Where to look for the user's modules."""
    preset: ChosenPreset = NO_TABLE
    """What filled in the settings of a new run."""

    def notes(self) -> list[str]:
        """A line for each rule that changed or dropped a value that the user wrote."""
        flat = self.settings.flat()
        return [f"{key} = {shown(flat[key])}: {origin.note}" for key, origin in self.origins.items() if origin.note]


def resolve_new(request: Request) -> Resolved:
    """The settings of a new run. A command that fits only the presets of release 0.1.0 gets those."""
    try:
        return _resolve_new(request)
    except UsageError:
        with contextlib.suppress(UsageError):
            return _resolve_new(dataclasses.replace(request, first_release=True))
        raise


def _resolve_new(request: Request) -> Resolved:
    given = merge(request)
    derived = derive(request, given)
    resolved = _validated(derived.layer, derived.algorithm, derived.folders)
    if not derived.preset.needs_task:  # Otherwise the algorithm is not yet known.
        check_option_names(resolved.settings, derived.algorithm.options)
    check_algorithm_takes_learners(resolved.settings)
    return dataclasses.replace(resolved, preset=derived.preset)


def resolve_stored(request: Request, checkpoint: Tree, folder: Path) -> Resolved:
    """The settings of a resumed run: the stored ones, with the user's new values for those that may change.

    Refuses a request that would change the weights. `folder` is for the message.
    """
    folders = tuple(dict.fromkeys([*checkpoint["folders"], *request.folders]))
    stored = stored_layer(checkpoint)
    request = dataclasses.replace(request, file=_with_stored_stop_origins(request.file, stored), folders=folders)
    given = _without_auto_physics(merge(request))
    algorithm = requested_algorithm(request, (stored | given)["algorithm"])

    # The merge has said already which of the file's stops a flag replaces, so they are not reported a second time.
    requested = overlay(stored.without(request.file.only(STOPS)), given)
    wanted = ConfigLayer(validate({**requested, "algorithm": algorithm.name}).flat(), requested.origins)
    raw_options = flatten({"optimizer": checkpoint.get(keys.RAW_OPTIONS, {})})
    _refuse_changes(given.without(MUTABLE_ON_RESUME), wanted, stored, raw_options, folder)

    updates = wanted.only(MUTABLE_ON_RESUME)
    layer = stored.without(STOPS) | updates | stored.only(_unchanged_keys(updates, stored))
    resolved = _validated(layer, algorithm, folders)
    check_option_names(resolved.settings, algorithm.options)
    return resolved


def stored_layer(checkpoint: Tree) -> ConfigLayer:
    """The settings of a checkpoint, with their origins as far as it has them."""
    stored = ADDED_LAYER | ConfigLayer.of(flatten(checkpoint["settings"]), CHECKPOINT)
    values = validate(dict(stored)).flat()
    origins = dict.fromkeys(values, DEFAULT)  # for a setting that is newer than the checkpoint
    origins |= stored.origins
    origins |= {key: Origin.from_text(text) for key, text in checkpoint.get(ORIGINS_KEY, {}).items()}
    return ConfigLayer(values, origins)


def with_choices(resolved: Resolved, options: Tree, learners: Mapping[str, Any], physics: Physics) -> Resolved:
    """Record what is known only once the run is built: all of the algorithms' options, and the physics in use."""
    settings = dataclasses.replace(resolved.settings, optimizer=options, learners=dict(learners), physics=physics)
    before = resolved.settings.flat()
    origins = {}
    for key, value in settings.flat().items():
        if key not in before:
            origins[key] = DEFAULT if key.startswith(LEARNER) else default_of(settings.algorithm)
        elif key == "physics":
            origins[key] = _physics_origin(resolved.origins[key], before[key], value)
        else:
            origins[key] = _option_origin(key, resolved.origins[key], before[key], value)
    return dataclasses.replace(resolved, settings=settings, origins=origins)


def _physics_origin(origin: Origin, wanted: str, chosen: str) -> Origin:
    if wanted != "auto":
        return origin
    if chosen == "simd":  # If the file's simd was read as auto, the user has lost nothing.
        origin = origin.without_note()
    return origin.because("chosen by auto")


def _option_origin(key: str, origin: Origin, wanted: Any, chosen: Any) -> Origin:
    if _same(key, wanted, chosen):
        return origin
    change = f"the algorithm changed it from {shown(wanted)}"
    if origin.is_users and wanted is not None:  # None asks the algorithm to choose.
        return origin.noting(change)
    return origin.because(change)


def _validated(layer: ConfigLayer, algorithm: Algorithm, folders: tuple[str, ...]) -> Resolved:
    settings = validate({**layer, "algorithm": algorithm.name})
    known_origins = layer.origins
    origins = {key: known_origins.get(key, DEFAULT) for key in settings.flat()}
    return Resolved(settings, origins, algorithm, folders)


def _with_stored_stop_origins(file: ConfigLayer, stored: ConfigLayer) -> ConfigLayer:
    """A run's own config.toml repeats its stops. A preset's stop must not pass for one that the user wrote there."""
    repeated = [key for key in file.only(STOPS) if file[key] == stored.get(key)]
    return file | stored.only(repeated)


def _unchanged_keys(updates: ConfigLayer, stored: ConfigLayer) -> list[str]:
    """The keys that keep their stored origins. The stops count as one value, because any of them replaces all."""
    unchanged = [key for key in updates if updates[key] == stored.get(key) and not updates.origin(key).note]
    if updates.only(STOPS) == stored.only(STOPS):
        return unchanged
    return [key for key in unchanged if key not in STOPS]


def _without_auto_physics(given: ConfigLayer) -> ConfigLayer:
    """A stored run has chosen its physics already, so `auto` asks for nothing."""
    if checked_setting("physics", given.get("physics", "auto")) == "auto":
        return given.without(["physics"])
    return given


def _refuse_changes(
    given: ConfigLayer, wanted: ConfigLayer, stored: ConfigLayer, raw_options: Mapping[str, Any], folder: Path
) -> None:
    """Each key of `given` must have its stored value. An option may also have the value that first asked for it."""
    changes = []
    for key in given:
        value = wanted.get(key)
        if fits_stored(key, stored.get(key), value, folder):
            continue
        if key in raw_options and _same(key, raw_options[key], value):
            continue
        changes.append(f"{key} is {_value_text(stored.get(key))}, not {_value_text(value)}")
    if changes:
        raise UsageError(
            f"{folder} holds a run with other settings: {', '.join(changes)}. "
            "Leave them out to resume it, or give --overwrite or another --out"
        )


def fits_stored(key: str, stored: Any, given: Any, folder: Path) -> bool:
    """Whether the two are the same. With a warning, a stored list fits a tuple or an array: 0.1.0 stored them so."""
    if _same(key, stored, given):
        return True
    stored = list(stored) if isinstance(stored, tuple) else stored  # The wrappers themselves are always a tuple.
    if not _same(key, stored, as_lists(given)):
        return False
    warnings.warn(
        f"{folder} was started with lists in {key}, and goes on with them; "
        "to have your tuples or arrays, begin again with --overwrite or another --out",
        RuntimeWarning,
        stacklevel=2,
    )
    return True


def _same(key: str, first: Any, second: Any) -> bool:
    if key.startswith((OPTION, LEARNER)) and isinstance(first, str) and isinstance(second, str):
        return first.lower() == second.lower()
    return bool(first == second) or repr(first) == repr(second)  # The second test makes NaN the same as NaN.


def _value_text(value: Any) -> str:
    return "not set" if value is None else f"{untagged(value)!r:.80}"
