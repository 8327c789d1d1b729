"""Grouping the runs that differ only in their seed, and labelling each group by what sets it apart."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from es_engine.experiments.run_logs import RunLog
from es_engine.experiments.tables import setting_name, setting_text
from es_engine.training.config.schema import MUTABLE_ON_RESUME, OPTION

_Key = TypeVar("_Key", bound=Hashable)

_FIRST_IN_LABEL = ("policy", "preset", "optimizer.sigma", "optimizer.learning_rate", "optimizer.population")
_DERIVED = ("optimizer.top", "optimizer.table_size")  # these usually follow from other settings
_MOST_IN_LABEL = 4  # if more settings differ, a label names only those that it needs to tell the groups apart
_OF_THE_TASK = ("env_args.", "wrappers", "rollout.max_steps")  # returns cannot be compared across these
_OF_THE_ALGORITHM = (OPTION, "restart.")  # these are tuned for each algorithm


@dataclass(frozen=True)
class SeedGroup:
    """Runs with the same settings and different seeds. They make one curve of a figure, and one row of a table."""

    label: str
    runs: list[RunLog]
    unlabelled: str = ""  # the settings that differ from another group's, and that the label leaves out


GroupsByEnv = dict[str, list[SeedGroup]]


def group_runs(runs: list[RunLog]) -> GroupsByEnv:
    """The groups of each environment."""
    runs_by_env = _partition(runs, lambda run: str(run.settings["env"]))
    # If one environment compares policies, all labels name the policy, so that they mean the same in every panel.
    compares_policies = any(_count_distinct(env_runs, ["policy"]) > 1 for env_runs in runs_by_env.values())
    always_shown = ["policy"] if compares_policies else []
    return {env: _groups_of_env(env_runs, always_shown) for env, env_runs in runs_by_env.items()}


def all_groups(groups_by_env: GroupsByEnv) -> list[SeedGroup]:
    """The groups of all environments in one list."""
    return [group for groups in groups_by_env.values() for group in groups]


def runs_of(groups: list[SeedGroup]) -> list[RunLog]:
    """The runs of all these groups in one list."""
    return [run for group in groups for run in group.runs]


def _groups_of_env(runs: list[RunLog], always_shown: list[str]) -> list[SeedGroup]:
    differing = [key for key in _grouping_keys(runs) if _differs(runs, key)]
    runs_by_algorithm = _partition(runs, lambda run: str(run.settings["algorithm"]))
    if len(runs_by_algorithm) > 1:
        always_shown = always_shown + _keys_across_algorithms(differing, always_shown)
    groups = []
    for algorithm in sorted(runs_by_algorithm):
        groups += _groups_of_algorithm(runs_by_algorithm[algorithm], differing, always_shown)
    return _with_unique_labels(groups)


def _differs(runs: list[RunLog], key: str) -> bool:
    return _count_distinct([run for run in runs if _applies(key, run)], [key]) > 1


def _applies(key: str, run: RunLog) -> bool:
    """False for an option that the run's algorithm does not have."""
    return key in run.settings or not key.startswith(OPTION)


def _keys_across_algorithms(differing: list[str], shown: list[str]) -> list[str]:
    """The first few settings that mean the same for all algorithms. A sigma or a learning rate does not."""
    common = [key for key in differing if key == "optimizer.population" or not key.startswith(_OF_THE_ALGORITHM)]
    keys = [key for key in common if key not in shown]
    keys.sort(key=lambda key: not key.startswith(_OF_THE_TASK))
    return keys[:_MOST_IN_LABEL]


def _grouping_keys(runs: list[RunLog]) -> list[str]:
    """The settings that can change the weights, without the seed, in the order in which a label names them."""
    keys = {key for run in runs for key in run.settings}
    return sorted(keys - MUTABLE_ON_RESUME - {"seed", "algorithm"}, key=_place_in_label)


def _place_in_label(key: str) -> tuple[int, str]:
    if key in _FIRST_IN_LABEL:
        return _FIRST_IN_LABEL.index(key), key
    if key in _DERIVED:
        return len(_FIRST_IN_LABEL) + 1, key
    return len(_FIRST_IN_LABEL), key


def _groups_of_algorithm(runs: list[RunLog], keys: list[str], always_shown: list[str]) -> list[SeedGroup]:
    """`keys` are the settings that differ anywhere in the environment's panel."""
    keys = [key for key in keys if any(_applies(key, run) for run in runs)]
    differing = [key for key in keys if _count_distinct(runs, [key]) > 1]
    shown = [key for key in always_shown if any(_applies(key, run) for run in runs)]
    shown += [key for key in _keys_to_show(runs, differing) if key not in shown]
    left_out = [key for key in keys if key not in shown and key not in _DERIVED]
    hides_a_difference = any(key in differing or not key.startswith(_OF_THE_ALGORITHM) for key in left_out)

    parts = _split_by_settings(runs, keys)
    parts.sort(key=lambda part: _sortable_values(part[0], shown))
    groups = []
    for part in parts:
        words = [setting_text(part[0].settings["algorithm"]), *_setting_words(part[0], shown)]
        if hides_a_difference:
            words.append("...")
        unlabelled = ", ".join(_setting_words(part[0], left_out))
        groups += _split_repeated_seeds(SeedGroup(", ".join(words), part, unlabelled))
    return groups


def _keys_to_show(runs: list[RunLog], differing: list[str]) -> list[str]:
    """All the settings that differ if they are few. Any other one is added only if it tells more runs apart."""
    shown = [key for key in differing if key not in _DERIVED]
    if len(shown) > _MOST_IN_LABEL:
        shown = []
    for key in differing:
        if _count_distinct(runs, [*shown, key]) > _count_distinct(runs, shown):
            shown.append(key)
    return shown


def _sortable_values(run: RunLog, keys: list[str]) -> list[tuple[float, str]]:
    """Numbers sort by their size, and other values by their text."""
    sortable: list[tuple[float, str]] = []
    for key in keys:
        value = run.settings.get(key)
        if isinstance(value, int | float):
            sortable.append((value, ""))
        else:
            sortable.append((0, str(value)))
    return sortable


def _setting_words(run: RunLog, keys: list[str]) -> list[str]:
    """Such as `linear` and `sigma=0.1`."""
    words = []
    for key in keys:
        value = setting_text(run.settings.get(key, "default"))
        words.append(value if key == "policy" else f"{setting_name(key)}={value}")
    return words


def _split_repeated_seeds(group: SeedGroup) -> list[SeedGroup]:
    """Two runs with one seed are not two samples, so they go to separate groups, labelled by their folders.

    Such runs usually compare something that is not a setting, such as the number of ranks.
    """
    runs = group.runs
    if not _repeats_a_seed(runs):
        return [group]
    parts = _partition(runs, lambda run: run.folder.parent)
    one_run_each = len(parts) == len(runs)
    if one_run_each or any(_repeats_a_seed(part) for part in parts.values()):
        parts = _partition(runs, lambda run: run.folder)
    return [replace(group, label=f"{group.label}, {setting_text(folder)}", runs=part) for folder, part in parts.items()]


def _repeats_a_seed(runs: list[RunLog]) -> bool:
    return _count_distinct(runs, ["seed"]) < len(runs)


def _with_unique_labels(groups: list[SeedGroup]) -> list[SeedGroup]:
    """Values may differ only beyond the digits that a label shows. Such labels also name a folder."""
    uses = Counter(group.label for group in groups)
    unique = []
    for group in groups:
        label = group.label
        if uses[label] > 1:
            label += f", {setting_text(group.runs[0].folder)}"
        unique.append(replace(group, label=label))
    return unique


def _count_distinct(runs: list[RunLog], keys: list[str]) -> int:
    """How many combinations of values the runs have for these settings."""
    return len(_split_by_settings(runs, keys))


def _split_by_settings(runs: list[RunLog], keys: list[str]) -> list[list[RunLog]]:
    def values_text(run: RunLog) -> str:  # a value may be a list, which cannot be the key of a dict
        return repr([run.settings.get(key) for key in keys])

    return list(_partition(runs, values_text).values())


def _partition(runs: Iterable[RunLog], key: Callable[[RunLog], _Key]) -> dict[_Key, list[RunLog]]:
    parts: dict[_Key, list[RunLog]] = {}
    for run in runs:
        parts.setdefault(key(run), []).append(run)
    return parts
