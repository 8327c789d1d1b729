"""What the user gave to `es-compare`, in one spelling. What was left out is empty or None."""

import dataclasses
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from es_engine import validation
from es_engine.errors import UsageError
from es_engine.experiments.saved import MOST_EPISODES
from es_engine.policies.network_names import USER_MODELS, network_name
from es_engine.quantities import count
from es_engine.references import search_in
from es_engine.training.algorithms import find_algorithm
from es_engine.training.config.layers import EMPTY
from es_engine.training.config.merge import merge
from es_engine.training.config.parse import Request, read_request
from es_engine.training.config.target import classify

COMPARISON_FILE = "comparison.toml"
MOST_RUNS = 100_000
_COMMA_BEFORE_NAME = re.compile(r",(?!\s*\d)")  # The commas of mlp:64,64 stand before digits.


@dataclass(frozen=True)
class ComparisonArguments:
    """The axes of the grid, and the settings for all of its runs."""

    tasks: dict[str, Request]  # by name. The `flags` hold all that the user gave for the task, a file's settings too.
    algorithms: dict[str, Any]  # by name: the name again, or the user's class
    policies: list[str]
    seeds: int | None
    episodes: int | None
    common: Request  # the flags alone


def read_arguments(targets: Any, keywords: Mapping[str, Any]) -> ComparisonArguments:
    settings = dict(keywords)
    algorithms = _listed(settings.pop("algorithm"))
    policies = _listed(settings.pop("policy"))
    seeds = _number("seeds", settings.pop("seeds"), MOST_RUNS)
    episodes = _number("episodes", settings.pop("episodes"), MOST_EPISODES)
    targets = _listed(targets)
    if len(targets) == 1 and _is_comparison_folder(targets[0]):
        folder = targets.pop()
        settings["out"] = settings.get("out") or folder

    common = read_request(None, settings)
    for key in ("env", "algorithm", "policy"):
        if key in common.flags:
            raise UsageError(f"{key} is an axis of the comparison, so --set cannot give it; see es-compare --help")
    if any(classify(target).run_folder for target in targets):
        raise UsageError("a run's folder is no task; name its config.toml, or draw existing runs with es-plot")
    requests = {target: read_request(target, settings) for target in targets}
    if requests:  # The first task's file may say where and how the comparison runs.
        first = requests[targets[0]]
        common = dataclasses.replace(common, out=first.out, workers=first.workers, max_time=first.max_time)
    return ComparisonArguments(
        tasks=_tasks(requests),
        algorithms=_algorithms(algorithms, common),
        policies=_policies(policies),
        seeds=seeds,
        episodes=episodes,
        common=common,
    )


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _number(name: str, value: Any, most: int) -> int | None:
    return None if value is None else validation.whole(name, count(value), 1, most)


def _is_comparison_folder(target: object) -> bool:
    return isinstance(target, str | os.PathLike) and os.path.isfile(Path(target, COMPARISON_FILE).expanduser())


def _tasks(requests: Mapping[Any, Request]) -> dict[str, Request]:
    """A task from a file is named by that file, because several files may name one environment."""
    tasks: dict[str, Request] = {}
    for target, request in requests.items():
        flags = merge(request)
        name = str(target) if request.file else flags["env"]
        if name in tasks and request.fingerprint() != tasks[name].fingerprint():
            raise UsageError(f"two of the environments are called {name}; make each with a function of its own name")
        tasks[name] = dataclasses.replace(request, file=EMPTY, flags=flags, out=None, overwrite=False)
    return tasks


def _algorithms(given: list[Any], common: Request) -> dict[str, Any]:
    algorithms = {}
    for entry in given:
        for algorithm in _names(entry) if isinstance(entry, str) else [entry]:
            name = search_in(common.folders, find_algorithm, algorithm).name
            algorithms[name] = name if isinstance(algorithm, str) else algorithm
    return algorithms


def _policies(given: list[Any]) -> list[str]:
    policies = []
    for entry in given:
        text = validation.text("policy", entry).strip()
        names = [text] if text.startswith(USER_MODELS) else _names(text)  # A file's name may have a comma.
        policies += [network_name(name) for name in names]
    return list(dict.fromkeys(policies))


def _names(text: str) -> list[str]:
    names = [name.strip() for name in _COMMA_BEFORE_NAME.split(text)]
    return [name for name in names if name] or [text]
