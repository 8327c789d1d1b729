"""Step 3, derive: fill in what the user left out. Nothing here changes a value that the user wrote.

From the weakest to the strongest, the layers are the algorithm's defaults, the preset, the preset's part for the
algorithm, what the user's settings imply, and the user's settings. `Settings` has the defaults that remain.
"""

import dataclasses
import math
from dataclasses import dataclass

import gymnasium

from es_engine.errors import UsageError
from es_engine.policies.files import read_policy_file
from es_engine.policies.network_names import CNN, KERAS, TORCH
from es_engine.quantities import count
from es_engine.references import search_in
from es_engine.training.algorithms import Algorithm, find_algorithm
from es_engine.training.config.layers import DEFAULT, EMPTY, ConfigLayer, Origin
from es_engine.training.config.learner_table import named_learners
from es_engine.training.config.merge import listed, overlay, requested_algorithm
from es_engine.training.config.parse import Request
from es_engine.training.config.preset_choice import ChosenPreset, default_algorithm, preset_for
from es_engine.training.config.schema import STOPS, flatten
from es_engine.training.config.validate import checked_setting, validate

DEFAULT_STOP = {"timesteps": 1_000_000}

# These are prefixes of dotted keys.
_ARCHITECTURE_KEYS = ("policy", "network.", "actions.squash", "actions.bins", "filter.enabled")
_FILTER_KEYS = ("filter.floor", "filter.clip", "filter.cutoff")
_GROWTH_KEYS = ("rollout.first_max_steps", "rollout.growth_steps")
_ENVIRONMENT_KEYS = ("env", "wrappers", "agents.")  # "env" covers env_args too.
TASK_KEYS = (*STOPS, "env_args", "wrappers", "agents", "rollout.max_steps")

_ATARI_PREPROCESSING = {
    "env_args.frameskip": 1,  # The wrapper does the skipping, because it needs the last two frames.
    "env_args.obs_type": "grayscale",
    "wrappers": [{"name": "AtariPreprocessing"}, {"name": "FrameStackObservation", "stack_size": 4}],
}


@dataclass(frozen=True)
class Derived:
    """The settings with all their layers, before validation."""

    layer: ConfigLayer
    algorithm: Algorithm
    folders: tuple[str, ...]
    """Where to look for the user's modules. A warm start can add folders to the request's."""
    preset: ChosenPreset


def derive(request: Request, given: ConfigLayer) -> Derived:
    """Add the defaults to `given`, the user's merged settings."""
    if given.get("warm_start"):
        inherited, folders = _from_warm_start(request, given)
        request = dataclasses.replace(request, folders=folders)
        given = inherited | given
    else:
        given = _for_atari(given) | given
        given = defaults_for_policy(given.get("policy", "")) | given

    chosen_preset = preset_for(request, given)
    if "algorithm" not in given:
        name, origin = default_algorithm(chosen_preset, given)
        given = given.with_value("algorithm", name, origin)
    algorithm = requested_algorithm(request, given["algorithm"])
    shared, given = _keep_only_task_for_learner(chosen_preset.shared, algorithm, given)

    defaults = ConfigLayer.of(DEFAULT_STOP, DEFAULT)
    for each in [*map(find_algorithm, named_learners(given)), algorithm]:  # One of them may need a tanh on its actions.
        defaults |= ConfigLayer.of(each.defaults, default_of(each.name))
    defaults = overlay(defaults, shared)
    defaults = overlay(defaults, chosen_preset.part_for(algorithm.name))
    defaults, given = _drop_target_without_evaluation(defaults, given)
    defaults = defaults.without(_ruled_out_by(given, algorithm))
    return Derived(overlay(defaults, given), algorithm, request.folders, chosen_preset)


def default_of(algorithm: str) -> Origin:
    """The origin of a value that the algorithm supplies."""
    return DEFAULT.because(f"for {algorithm}")


def _from_warm_start(request: Request, given: ConfigLayer) -> tuple[ConfigLayer, tuple[str, ...]]:
    """The settings that a run inherits with a saved policy, and the folders in which to look for modules."""
    path = given["warm_start"]
    if not isinstance(path, str):
        raise UsageError(f"warm_start must be the path of a run folder or a policy file, got {path!r:.80}")
    policy_file = search_in(request.folders, read_policy_file, path)
    saved_settings = validate(flatten(policy_file["settings"]))
    saved = ConfigLayer.of(saved_settings.flat(), DEFAULT.because("from the warm start"))
    architecture = saved.starting_with(*_ARCHITECTURE_KEYS)
    _require_same_architecture(path, architecture, given)

    inherited = architecture | saved.starting_with(*_FILTER_KEYS)
    if request.complete:  # The file says all there is to say about the environment.
        return inherited, request.folders
    if "env" not in policy_file["settings"]:
        if "env" not in given:
            raise UsageError(f"{path} holds a policy that was made without an environment; name one")
        return inherited, request.folders
    with_environment = inherited | saved.starting_with(*_ENVIRONMENT_KEYS)
    env = given.get("env", saved_settings.env)
    if env == saved_settings.env:
        return with_environment, tuple(dict.fromkeys([*request.folders, *policy_file["folders"]]))
    if _is_atari(env) and _is_atari(saved_settings.env):  # Another game needs the same preprocessing.
        return with_environment, request.folders
    return inherited, request.folders


def _require_same_architecture(path: str, architecture: ConfigLayer, given: ConfigLayer) -> None:
    """The saved weights mean something only in the network that they were trained in."""
    wanted = validate(architecture | given.only(architecture)).flat()
    changes = []
    for key, saved in architecture.items():
        if wanted[key] != saved:
            changes.append(f"{key} is {saved!r}, not {wanted[key]!r}")
    if changes:
        raise UsageError(f"a warm start keeps the policy of {path}, whose {', '.join(changes)}; leave that out")


def _for_atari(given: ConfigLayer) -> ConfigLayer:
    """An Atari game gets a `cnn`, and the usual preprocessing unless the user chose the wrappers."""
    if not _is_atari(given.get("env", "")) or given.get("env_args.obs_type") == "ram":
        return EMPTY
    preprocessing = {} if "wrappers" in given else _ATARI_PREPROCESSING
    return ConfigLayer.of({"policy": CNN, **preprocessing}, DEFAULT.because("for an Atari game"))


def _is_atari(env: str) -> bool:
    spec = gymnasium.registry.get(env)
    entry_point = spec.entry_point if spec else env
    return str(entry_point).startswith(("ale_py:", "ale_py."))


def defaults_for_policy(policy: str) -> ConfigLayer:
    """A `cnn` normalises its own inputs. For a user's model, a filter would change what the present weights do."""
    if policy == CNN:
        return ConfigLayer.of(
            {"filter.enabled": False, "network.activation": "relu"}, DEFAULT.because("for a cnn policy")
        )
    if policy.startswith(KERAS):
        return ConfigLayer.of({"filter.enabled": False}, DEFAULT.because("for a Keras policy"))
    if policy.startswith(TORCH):  # If the user turns the filter on, an export can fold it in, but not a clip.
        return ConfigLayer.of(
            {"filter.enabled": False, "filter.clip": math.inf}, DEFAULT.because("for a PyTorch policy")
        )
    return EMPTY


def _keep_only_task_for_learner(
    shared: ConfigLayer, algorithm: Algorithm, given: ConfigLayer
) -> tuple[ConfigLayer, ConfigLayer]:
    """A gradient learner takes from a preset only what defines the task. The rest was tuned for evolution."""
    if not algorithm.is_learner or shared.get("algorithm") == algorithm.name:
        return shared, given
    task = shared.starting_with(*TASK_KEYS)
    dropped = shared.without([*task, *given])
    if dropped:
        given = given.with_reason("algorithm", f"a gradient learner does without {listed(dropped)}")
    return task, given


def _drop_target_without_evaluation(defaults: ConfigLayer, given: ConfigLayer) -> tuple[ConfigLayer, ConfigLayer]:
    """A preset's target needs evaluation, so `eval_every = 0` drops it. The preset's other stops remain."""
    target = defaults.only(["target_return"])
    if str(given.get("eval_every")) != "0" or not target:
        return defaults, given
    return defaults.without(target), given.with_reason("eval_every", f"drops {listed(target)}")


def _ruled_out_by(given: ConfigLayer, algorithm: Algorithm) -> list[str]:
    """The keys of defaults that could not work with the user's settings."""
    keys = []
    if given.get("filter.enabled") is False or given.get("rollout.behaviour"):
        keys.append("whitening")
    population = count(given.get("optimizer.population"))
    if isinstance(population, int) and population % 2:
        keys.append("optimizer.mirrored")
    if algorithm.name == "ga" and checked_setting("rollout.shared_seed", given.get("rollout.shared_seed", False)):
        keys.append("optimizer.elite_fraction")  # Every trial of a finalist would be the same episode.
    if any(count(given.get(key)) == 0 for key in _GROWTH_KEYS):
        keys += _GROWTH_KEYS
    return keys
