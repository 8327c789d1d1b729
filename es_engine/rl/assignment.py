"""Which learner trains each policy of a run, and the settings that the learners accept."""

import dataclasses
from typing import Any

from es_engine.errors import UsageError, unknown
from es_engine.optimizers.options import unknown_option
from es_engine.policies.policy_set import PolicySet
from es_engine.rl.learner import Learner
from es_engine.training.algorithms import FROZEN, find_algorithm
from es_engine.training.config.learner_table import learner_entries
from es_engine.training.config.schema import OPEN_TABLES, Flat, Settings

AnyLearner = Learner[Any, Any]

# The settings in tables that the learners obey. Any other one must be left at its default.
USED_SETTINGS = {
    "network": ("activation", "bias", "reference_batch"),
    "actions": ("squash", "bins"),
    "filter": ("enabled", "floor", "clip", "cutoff", "robust"),
    "rollout": (
        "max_steps",
        "first_max_steps",
        "growth_steps",
        "reward_shift",
        "reward_clip",
        "shared_seed",
        "timeout",
        "on_error",
    ),
}
_OPTIONS_OF_SAMPLING = ("envs", "steps")  # All policies act in the same episodes, so only [optimizer] has these.


def assign_learners(policies: PolicySet, settings: Settings) -> dict[str, AnyLearner]:
    """The learner of each policy that is not frozen. One that [learners] does not name gets the run's algorithm."""
    entries = learner_entries(settings)
    for name in entries:
        if name not in policies:
            raise unknown("policy (a key of [learners] is no agent or pattern)", name, policies)
    learners = {}
    for name, policy in policies.items():
        algorithm, options = entries.get(name, (settings.algorithm, {}))
        try:
            _check_option_names(algorithm, options)
            if algorithm == settings.algorithm:
                options = settings.optimizer | options
            if algorithm != FROZEN:
                cls = find_algorithm(algorithm).cls
                learners[name] = cls(algorithm, policy.architecture, cls.options_class(**options))
        except UsageError as error:
            if len(policies) == 1:
                raise
            raise UsageError(f"for the policy {name}: {error}") from None
    if not learners:
        raise UsageError("every policy is frozen, so there is nothing to train; es-eval measures saved policies")
    used = [learner.name for learner in learners.values()]
    if settings.algorithm not in used:
        raise UsageError(
            f"the run's algorithm {settings.algorithm} trains no policy, so [optimizer] would have no effect; "
            f"give --algorithm {used[0]}"
        )
    return learners


def with_default_options(settings: Settings, learners: dict[str, AnyLearner]) -> Flat:
    """The table [learners] with every option, so that a later change of a default cannot change a stored run.

    [optimizer] already does that for a policy with the run's algorithm.
    """
    table = {}
    for name, (algorithm, options) in learner_entries(settings).items():
        table[f"{name}.algorithm"] = algorithm
        if algorithm not in (FROZEN, settings.algorithm):
            options = dataclasses.asdict(learners[name].options)
        table |= {f"{name}.{option}": value for option, value in options.items() if option not in _OPTIONS_OF_SAMPLING}
    return table


def check_settings(settings: Settings) -> None:
    """Refuse a setting that the learners would silently ignore."""
    defaults = Settings().flat()
    for key, value in settings.flat().items():
        table, _, name = key.partition(".")
        is_of_run = not name and key not in ("whitening", "overlap")
        if is_of_run or table in OPEN_TABLES:  # the open tables belong to the environment and the learners
            continue
        if name not in USED_SETTINGS.get(table, ()) and value != defaults.get(key):
            raise UsageError(
                f"{key} is for evolution strategies, and {settings.algorithm} has no use for it; leave it out"
            )


def _check_option_names(algorithm: str, options: Flat) -> None:
    for option in options:
        if algorithm == FROZEN:
            raise UsageError(f"a frozen policy has no options, got {option}; it comes from the run's warm_start")
        if option in _OPTIONS_OF_SAMPLING:
            raise UsageError(f"all policies act in the same episodes, so {option} goes under [optimizer]")
        known = find_algorithm(algorithm).options
        if option not in known:
            raise unknown_option(f"option of {algorithm}", option, known)
