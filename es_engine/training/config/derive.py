"""Settings that follow from others: those of a warm start, of a Keras or `cnn` policy, and of an Atari game."""

import gymnasium

from es_engine.errors import UsageError
from es_engine.policies.files import read_policy_file
from es_engine.policies.networks import CNN, KERAS
from es_engine.references import search_in
from es_engine.training.config.parse import Request
from es_engine.training.config.schema import Flat, flatten, validate

_FORMING = ("policy", "network.", "actions.squash", "actions.bins", "filter.enabled")  # what saved weights mean
_OF_THE_FILTER = ("filter.floor", "filter.clip", "filter.cutoff")
_OF_THE_ENVIRONMENT = ("env", "wrappers", "agents.")
_ATARI_PIXELS = {
    "env_args.frameskip": 1,  # the wrapper skips frames, as it needs the last two
    "env_args.obs_type": "grayscale",
    "wrappers": [{"name": "AtariPreprocessing"}, {"name": "FrameStackObservation", "stack_size": 4}],
}


def with_implied(request: Request, given: Flat) -> Flat:
    """The user's settings, over those that they imply. These all come before a preset's."""
    if given.get("warm_start"):
        return _inherited(request, given) | given
    if _is_atari(given.get("env", "")) and given.get("env_args.obs_type") != "ram":
        given = {"policy": CNN} | ({} if "wrappers" in given else _ATARI_PIXELS) | given
    if given.get("policy") == CNN:
        return {"filter.enabled": False, "network.activation": "relu"} | given
    if given.get("policy", "").startswith(KERAS):  # a filter would change what the model's present weights do
        return {"filter.enabled": False} | given
    return given


def _inherited(request: Request, given: Flat) -> Flat:
    path = given["warm_start"]
    if not isinstance(path, str):
        raise UsageError(f"warm_start must be the path of a run folder or a policy file, got {path!r:.80}")
    tree = search_in(request.folders, read_policy_file, path)
    saved = validate(flatten(tree["settings"])).flat()
    forming = {key: value for key, value in saved.items() if key.startswith(_FORMING)}
    asked = validate(forming | {key: given[key] for key in forming.keys() & given}).flat()
    if changes := [f"{key} is {value!r}, not {asked[key]!r}" for key, value in forming.items() if asked[key] != value]:
        raise UsageError(f"a warm start keeps the policy of {path}, whose {', '.join(changes)}; leave that out")
    same = given.get("env", saved["env"]) == saved["env"] and not request.complete
    if same:
        request.folders = tuple(dict.fromkeys([*request.folders, *tree["folders"]]))
    elif _is_atari(given.get("env", "")) and _is_atari(saved["env"]):  # another game, seen in the same way
        same = not request.complete
    kept = _OF_THE_FILTER + _OF_THE_ENVIRONMENT * same
    return forming | {key: value for key, value in saved.items() if key.startswith(kept)}


def _is_atari(env: str) -> bool:
    spec = gymnasium.registry.get(env)
    return str(spec.entry_point if spec else env).startswith(("ale_py:", "ale_py."))
