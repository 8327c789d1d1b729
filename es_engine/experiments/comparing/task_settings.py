"""The settings of one task's runs. They are fixed once, so that only what is varied differs between the runs."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from es_engine.storage import Tree
from es_engine.storage.tags import tagged
from es_engine.training.algorithms import is_learner
from es_engine.training.config.derive import TASK_KEYS, defaults_for_policy
from es_engine.training.config.layers import FLAG, ConfigLayer, Origin
from es_engine.training.config.parse import Request
from es_engine.training.config.preset_choice import ChosenPreset
from es_engine.training.config.resolve import resolve_new
from es_engine.training.config.schema import OPTION
from es_engine.training.preparation import with_preset_table

SHARED = Origin("comparison")
# The other shared settings were chosen for evolution, and would only handicap a gradient learner.
_KEYS_FOR_LEARNERS = (*TASK_KEYS, "env", "policy", "network.", "seed", "preset", "warm_start", "eval_episodes")


@dataclass(frozen=True)
class TaskSettings:
    """All that a task's runs have in common, and where each algorithm's own options come from."""

    given: ConfigLayer  # by the user
    shared: ConfigLayer  # every setting but the options, as the task gets them if nothing is varied
    preset: Tree  # the table, whose parts hold options for some algorithms
    folders: tuple[str, ...]

    @classmethod
    def of(cls, request: Request, algorithms: dict[str, Any], policies: list[str]) -> "TaskSettings":
        """An axis with one value varies nothing, so that value decides the other settings, as it does in es-train."""
        flags = request.flags
        objects = dict(request.objects)
        if len(algorithms) == 1:
            ((name, algorithm),) = algorithms.items()
            flags = flags.with_value("algorithm", name, FLAG)
            objects["algorithm"] = algorithm
        elif algorithms:
            flags = flags.without(flags.starting_with(OPTION))
        if len(policies) == 1:
            flags = flags.with_value("policy", policies[0], FLAG)

        base = with_preset_table(dataclasses.replace(request, flags=flags, objects=objects))
        resolved = resolve_new(base)
        settings = ConfigLayer.of(resolved.settings.flat(), SHARED)
        shared = settings.without(settings.starting_with(OPTION))
        given = request.flags
        if request.complete and algorithms and list(algorithms) != [given["algorithm"]]:
            given = given.without(given.starting_with(OPTION))  # They are those of the file's own algorithm.
        return cls(given, shared, resolved.preset.table, resolved.folders)

    def flags(self, algorithm: str, options: list[str], policy: str) -> ConfigLayer:
        """The settings of a run, with the first seed. `options` are the names of those that the algorithm has."""
        shared = self.shared | ConfigLayer.of(self.shared.only(self.given), FLAG)  # for the comments in config.toml
        if is_learner(algorithm):
            shared = shared.starting_with(*_KEYS_FOR_LEARNERS) | shared.only(self.given)
        required = defaults_for_policy(policy).without(self.given)
        if required:  # These policies have no filter, which whitening needs.
            shared = shared.without(["whitening"]) | required
        given_options = self.given.only(OPTION + option for option in options)
        return (shared | given_options).with_value("algorithm", algorithm, FLAG).with_value("policy", policy, FLAG)

    def options_table(self, algorithm: str) -> Tree:
        """The preset's table, with nothing but its options for this algorithm."""
        options = ChosenPreset(self.preset).part_for(algorithm).starting_with(OPTION)
        return {"with": {algorithm: dict(options)}}

    def tree(self) -> Tree:
        return {
            "given": tagged(dict(self.given)),
            "shared": dict(self.shared),
            "preset": self.preset,
            "folders": list(self.folders),
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> "TaskSettings":
        given = ConfigLayer.of(tree["given"], FLAG)
        return cls(given, ConfigLayer.of(tree["shared"], SHARED), tree["preset"], tuple(tree["folders"]))
