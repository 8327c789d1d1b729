"""From a request to every setting: defaults, the preset, the file and the flags, or a stored run's own."""

import contextlib
import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from es_engine.errors import UsageError, unknown
from es_engine.optimizers.options import unknown_option
from es_engine.policies.networks import network_name
from es_engine.quantities import count
from es_engine.references import search_in
from es_engine.rollouts.envs.factory import registered_id
from es_engine.search.folder import CONFIG_FILE
from es_engine.storage import Tree
from es_engine.training.algorithms import Algorithm, find_algorithm
from es_engine.training.config.derive import with_implied
from es_engine.training.config.parse import Request, dotted, misplaced, overlay
from es_engine.training.config.schema import MUTABLE_ON_RESUME, STOPS, Flat, Settings, flatten, validate
from es_engine.training.presets import preset, preset_name

_DEFAULT_STOP = {"timesteps": 1_000_000}
_OF_THE_TASK = (*STOPS, "env_args", "wrappers", "agents", "rollout.max_steps")


def resolve(request: Request) -> tuple[Settings, Algorithm]:
    """The settings of a new run."""
    given = with_implied(request, own_settings(request))
    shared, by_algorithm = preset(given.get("preset", Settings.preset), given.get("env", Settings.env))
    if request.complete:
        shared, by_algorithm = {}, {}
    name = given["algorithm"] if "algorithm" in given else _preset_algorithm(shared, by_algorithm, given)
    algorithm = _algorithm(request, name)
    if algorithm.is_learner and shared.get("algorithm") != algorithm.name:  # the rest was tuned for evolution
        shared = {key: value for key, value in dotted(shared).items() if key.startswith(_OF_THE_TASK)}
    flat = _DEFAULT_STOP | algorithm.defaults
    for layer in (dotted(shared), dotted(by_algorithm.get(algorithm.name, {}))):
        flat = overlay(flat, layer)
    if str(given.get("eval_every")) == "0":  # a preset's target needs evaluation, and its other stops remain
        flat.pop("target_return", None)
    return _validated(overlay(flat, given), algorithm), algorithm


def resolve_stored(request: Request, stored: Tree, asked: Tree, folder: Path) -> tuple[Settings, Algorithm]:
    """The settings of a resumed run. Refuses a request for any others that would change its weights.

    `asked` holds the optimizer's options as they were first given, before it resolved them.
    """
    given, before = own_settings(request), validate(flatten(stored)).flat()
    if validate({"physics": given.get("physics", "auto")}).physics == "auto":  # the run has made its choice
        given.pop("physics", None)
    algorithm = _algorithm(request, (before | given)["algorithm"])
    changed = overlay(before, given) | {"algorithm": algorithm.name}
    after = validate(changed).flat()
    keys = [key for key in given if key not in MUTABLE_ON_RESUME and not _same(key, before.get(key), after.get(key))]
    first = flatten({"optimizer": asked})
    keys = [key for key in keys if not (key in first and _same(key, first[key], after.get(key)))]
    if keys:
        changes = ", ".join(f"{key} is {_shown(before.get(key))}, not {_shown(after.get(key))}" for key in keys)
        raise UsageError(
            f"{folder} holds a run with other settings: {changes}. Leave them out to resume it, or give another --out"
        )
    kept = {key: value for key, value in before.items() if key not in STOPS}
    return _validated(kept | {key: after[key] for key in after.keys() & MUTABLE_ON_RESUME}, algorithm), algorithm


def default_folder(request: Request, settings: Settings) -> Path:
    """A name that the same command finds again."""
    flat = settings.flat()
    own = {key: flat.get(key) for key in [*request.given, "env", "algorithm", "seed"] if key not in MUTABLE_ON_RESUME}
    own |= {key: count(value) for key, value in own.items() if key.startswith("optimizer.")}  # 1.0 is 1
    digest = hashlib.sha256((json.dumps(own, sort_keys=True) + request.fingerprint()).encode()).hexdigest()
    words = (
        re.sub(r"[^\w-]+", "-", Path(name).name.replace(".py:", ":")) for name in (settings.env, settings.algorithm)
    )
    return Path("runs", "-".join([*(word.strip("-_")[:60] for word in words), f"s{settings.seed}", digest[:6]]))


def own_settings(request: Request) -> Flat:
    """The user's own settings, with each name in its one spelling."""
    given = request.given
    for key, spell in {"env": _env_name, "preset": preset_name, "policy": network_name, "algorithm": str}.items():
        if key in given:
            if not isinstance(given[key], str):
                raise UsageError(f"{key} must be a name, got {given[key]!r:.80}")
            given[key] = spell(given[key].strip())
    if request.complete and "algorithm" in request.flags:
        with contextlib.suppress(UsageError):
            if _algorithm(request, given["algorithm"]).name != request.file.get("algorithm"):
                return {k: v for k, v in given.items() if k in request.flags or not k.startswith("optimizer.")}
    return given


def _env_name(name: str) -> str:
    try:
        return name if ":" in name else registered_id(name)
    except UsageError:
        if os.path.isfile(f"{name}.py"):
            raise UsageError(f"unknown environment {name!r}; name a function in {name}.py as {name}:make") from None
        if os.path.isdir(parent := os.path.dirname(name.rstrip(os.sep))):
            runs = [str(path.parent) for path in Path(parent).glob(f"*/{CONFIG_FILE}")]
            raise unknown("run folder", name, runs) from None
        raise


def _algorithm(request: Request, name: str) -> Algorithm:
    return search_in(request.folders, find_algorithm, request.objects.get("algorithm", name))


def _preset_algorithm(shared: Tree, by_algorithm: dict[str, Tree], given: Flat) -> str:
    """The preset's algorithm, unless the user asks for a policy or an option that it was not chosen for."""
    name: str = shared.get("algorithm", Settings.algorithm)
    if given.get("preset", Settings.preset) != Settings.preset:
        return name
    algorithm, general = find_algorithm(name), find_algorithm(Settings.algorithm)
    policy = (algorithm.defaults | shared | by_algorithm.get(name, {}))["policy"]
    lacking = {f"optimizer.{option}" for option in general.options if option not in algorithm.options}
    return name if given.get("policy", policy) == policy and not lacking & given.keys() else general.name


def _validated(flat: Flat, algorithm: Algorithm) -> Settings:
    settings = validate(flat | {"algorithm": algorithm.name})
    for option in settings.optimizer:
        if option not in algorithm.options:
            raise misplaced(f"optimizer.{option}") or unknown_option(
                f"option of {algorithm.name}", option, algorithm.options
            )
    return settings


def _same(key: str, before: Any, after: Any) -> bool:
    if key.startswith("optimizer.") and isinstance(before, str) and isinstance(after, str):
        return before.lower() == after.lower()
    return bool(before == after) or repr(before) == repr(after)  # NaN is the same as NaN


def _shown(value: Any) -> str:
    return "not set" if value is None else f"{value!r:.80}"
