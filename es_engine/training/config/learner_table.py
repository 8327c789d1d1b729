"""The table [learners], which gives a policy a gradient learner of its own, or freezes it.

Settings hold it flat: `hare = "dqn"` and `hare = {algorithm = "dqn"}` both become the key `hare.algorithm`.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from es_engine import validation
from es_engine.errors import UsageError
from es_engine.training.algorithms import COMBINABLE_LEARNERS, FROZEN
from es_engine.training.config.schema import LEARNER, Flat, Settings

_ALGORITHM = "algorithm"
_NAMES = (*COMBINABLE_LEARNERS, FROZEN)


class LearnerEntry(NamedTuple):
    """What the table says of one policy."""

    algorithm: str  # the name of a learner, or `FROZEN`
    options: Flat


def flat_entries(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The entries `learners.POLICY.OPTION` that one entry of the table stands for."""
    if isinstance(value, Mapping):
        if not value:
            raise UsageError(f"{key} is empty; give it the name of a learner, or options")
        yield from ((f"{key}.{option}", each) for option, each in value.items())
        return
    policy, _, last_part = key.partition(".")[2].rpartition(".")
    is_name = isinstance(value, str) and value.lower() in _NAMES  # The name of a policy may have a dot too.
    has_option = policy and (last_part.lower() == _ALGORITHM or not is_name)
    yield key if has_option else f"{key}.{_ALGORITHM}", value


def replaced_options(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> list[str]:
    """The keys of `lower` for the policies to which `upper` gives another learner."""
    in_both = [key for key in _algorithm_keys(upper) if key in lower]
    changed = [key for key in in_both if str(lower[key]).lower() != str(upper[key]).lower()]
    return [key for key in lower if f"{key.rpartition('.')[0]}.{_ALGORITHM}" in changed]


def named_learners(flat: Mapping[str, Any]) -> list[str]:
    """The learners that these settings name for single policies, in the order of the alphabet."""
    return sorted({_checked_algorithm(key, flat[key]) for key in _algorithm_keys(flat)} - {FROZEN})


def learner_entries(settings: Settings) -> dict[str, LearnerEntry]:
    """By the name of the policy. An entry that has only options is for the run's algorithm."""
    tables: dict[str, Flat] = {}
    for key, value in settings.learners.items():
        policy, _, option = key.rpartition(".")
        tables.setdefault(policy, {})[option] = value
    entries = {}
    for policy, options in tables.items():
        algorithm = options.pop(_ALGORITHM, settings.algorithm)
        entries[policy] = LearnerEntry(_checked_algorithm(f"{LEARNER}{policy}.{_ALGORITHM}", algorithm), options)
    return entries


def frozen_policies(settings: Settings) -> tuple[str, ...]:
    return tuple(policy for policy, entry in learner_entries(settings).items() if entry.algorithm == FROZEN)


def check_algorithm_takes_learners(settings: Settings) -> None:
    if settings.learners and settings.algorithm not in COMBINABLE_LEARNERS:
        raise UsageError(
            f"[learners] needs one of {', '.join(COMBINABLE_LEARNERS)} as the run's algorithm, got {settings.algorithm}"
        )


def _algorithm_keys(flat: Mapping[str, Any]) -> list[str]:
    return [key for key in flat if key.startswith(LEARNER) and key.endswith(f".{_ALGORITHM}")]


def _checked_algorithm(key: str, name: Any) -> str:
    return validation.choice(key, name, _NAMES)
