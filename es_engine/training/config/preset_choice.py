"""Which table of a preset applies to a new run, and which algorithm the run gets if the user names none."""

from dataclasses import dataclass

import gymnasium

from es_engine.policies.network_names import TORCH
from es_engine.storage import Tree
from es_engine.training.algorithms import find_algorithm
from es_engine.training.config.keys import dotted
from es_engine.training.config.layers import DEFAULT, PRESET, ConfigLayer, Origin
from es_engine.training.config.learner_table import named_learners
from es_engine.training.config.parse import Request
from es_engine.training.config.schema import LEARNER, OPTION, Settings
from es_engine.training.presets import preset_table

_OPTIONS_OF_ALL = ("optimizer.population", "optimizer.sigma")  # These mean the same under every evolution strategy.
_BY_TASK = DEFAULT.because("for a task of this kind and size")


@dataclass(frozen=True)
class ChosenPreset:
    """The settings that fill in what the user left out. The table's form is that of a preset's file."""

    table: Tree
    origin: Origin = PRESET
    needs_task: bool = False
    """Whether the table is still missing, because it depends on the environment. See `task_defaults`."""

    @property
    def shared(self) -> ConfigLayer:
        """What applies under every algorithm."""
        return ConfigLayer.of(dotted({key: value for key, value in self.table.items() if key != "with"}), self.origin)

    def part_for(self, algorithm: str) -> ConfigLayer:
        return ConfigLayer.of(dotted(self.table.get("with", {}).get(algorithm, {})), self.origin)


NO_TABLE = ChosenPreset({})


def preset_for(request: Request, given: ConfigLayer) -> ChosenPreset:
    """`given` has the user's settings, and what they imply."""
    name = given.get("preset", Settings.preset)
    env = given.get("env", Settings.env)
    current = ChosenPreset(preset_table(name, env))
    if request.complete:
        return NO_TABLE
    if request.preset_table is not None:
        return ChosenPreset(request.preset_table, PRESET if current.table else _BY_TASK)

    first = ChosenPreset(preset_table(name, env, first_release=True))
    if request.first_release or _asks_for_mujoco_itself(given):
        return first
    if "algorithm" not in given and _was_meant_for(first, current, given):
        return first
    if not current.table:
        return ChosenPreset({}, needs_task=_leaves_search_open(given))
    return current


def default_algorithm(preset: ChosenPreset, given: ConfigLayer) -> tuple[str, Origin]:
    """The preset's algorithm. That of the default preset gives way to the general one if it does not fit."""
    if given.starting_with(LEARNER):
        named = named_learners(given) or ["ppo"]  # PPO goes first, because it needs long generations.
        return "ppo" if "ppo" in named else named[0], DEFAULT.because("for these [learners]")
    general = Settings.algorithm
    name = preset.shared.get("algorithm")
    user_chose_preset = preset.origin == PRESET and given.get("preset", Settings.preset) != Settings.preset
    has_own_options = bool(given.starting_with(OPTION).without(_OPTIONS_OF_ALL))
    if given.get("policy", "").startswith(TORCH) and not has_own_options and not (name and user_chose_preset):
        # PyTorch's first weights are large, and the fixed, small steps of the general algorithm often change no action.
        return "snes", DEFAULT.because("for a PyTorch policy")
    if name is None:
        return general, DEFAULT
    if user_chose_preset or name == general:
        return name, preset.origin
    misfit = _misfit(preset, given)
    if misfit is None:
        return name, preset.origin
    return general, DEFAULT.because(f"the preset's {name} {misfit}")


def _asks_for_mujoco_itself(given: ConfigLayer) -> bool:
    """Its steps cost far more than the SIMD simulator's, and the first release's presets were chosen for them."""
    spec = gymnasium.registry.get(given.get("env", ""))
    is_robot = spec is not None and str(spec.entry_point).startswith("gymnasium.envs.mujoco")
    return is_robot and (str(given.get("physics")).lower() == "mujoco" or given.get("compile") is False)


def _was_meant_for(first: ChosenPreset, current: ChosenPreset, given: ConfigLayer) -> bool:
    """Whether the command suits the algorithm that the first release chose for it, and not the one of today.

    On Swimmer, for example, a learning rate then brought `openai`, and `snes` would take it in another sense.
    """
    earlier, _ = default_algorithm(first, given)
    options = given.starting_with(OPTION).without(_OPTIONS_OF_ALL)
    if any(key.removeprefix(OPTION) not in find_algorithm(earlier).options for key in options):
        return False
    if first.table:
        present, _ = default_algorithm(current, given)
        return bool(options) and earlier != present

    # That release had no preset for the task, so the command got the general algorithm.
    if options or not _leaves_search_open(given):
        return True
    return bool(current.table and _misfit(current, given))


def _leaves_search_open(given: ConfigLayer) -> bool:
    """Whether the user has said nothing that rules out the defaults by task."""
    if "algorithm" in given or given.get("warm_start") or given.get("rollout.min_steps"):
        return False
    return not given.starting_with(LEARNER) and str(given.get("policy", "linear")).startswith(("linear", "mlp"))


def _misfit(preset: ChosenPreset, given: ConfigLayer) -> str | None:
    """Why the preset's algorithm does not fit the user's policy or options. None if it fits."""
    algorithm = find_algorithm(preset.shared.get("algorithm", Settings.algorithm))
    tuned = {**algorithm.defaults, **preset.shared, **preset.part_for(algorithm.name)}
    if given.get("policy", tuned["policy"]) != tuned["policy"]:
        return f"was chosen for the policy {tuned['policy']}"
    for key in given.starting_with(OPTION):
        option = key.removeprefix(OPTION)
        # An option that the general algorithm lacks too is likely misspelt, and the error should name the preset's.
        if option not in algorithm.options and option in find_algorithm(Settings.algorithm).options:
            return f"has no option {option}"
    return None
