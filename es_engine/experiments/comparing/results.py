"""What each run of a comparison has reached, as its folder tells it."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from es_engine.cluster import Interrupt
from es_engine.errors import UsageError
from es_engine.experiments.comparing.config import GridRun
from es_engine.experiments.saved import evaluate_saved
from es_engine.experiments.scheduling.scheduler import ERROR_FILE
from es_engine.experiments.scheduling.stages import EndedRun, StageResult, failure_summary
from es_engine.policies.files import read_policy_file
from es_engine.policies.policy_set import PolicySet
from es_engine.rollouts.evaluation import Evaluation
from es_engine.search.metrics_reader import load_metrics
from es_engine.storage import Tree, atomic_write, keys
from es_engine.storage.csv_text import csv_text
from es_engine.training.config.schema import STOPS

RESULT_FILE = "result.json"  # in the folder of a finished run


RunStatus = Literal["finished", "unfinished", "failed"]


@dataclass(frozen=True)
class RunResult:
    """A row of results.csv. Only a finished run has a return."""

    task: str
    algorithm: str
    policy: str
    seed: int
    status: RunStatus
    return_mean: float | None = None  # of the saved policy, in the environment itself
    return_std: float | None = None
    episodes: int | None = None  # over which those two were measured
    failed_episodes: int | None = None
    generations: int = 0
    timesteps: int = 0
    seconds: float = 0.0  # of training
    processor_seconds: float | None = None  # with the start and the final evaluation; None if the run was resumed
    folder: str = ""  # within that of the comparison
    error: str = ""


def measure(episodes: int, conditions: Tree, ended: EndedRun) -> StageResult:
    """Write the result of a run that has finished. `conditions` is what `conditions_of` gave for the run."""
    if not ended.run.finished:
        return StageResult(-math.inf)
    try:
        evaluation = _evaluate_saved_policy(ended, episodes) if episodes else ended.run.closing
    except Interrupt:
        return StageResult(-math.inf)
    assert evaluation is not None
    if evaluation.mean is None:
        return StageResult(-math.inf, f"in the evaluation of the saved policy, {evaluation}")
    figures = {
        "return_mean": evaluation.mean,
        "return_std": evaluation.std,
        "episodes": evaluation.episodes,
        "failed_episodes": evaluation.failed,
        "processor_seconds": ended.processor_seconds,
    }
    saved = {"conditions": conditions, "generation": ended.run.generation, "figures": figures}
    atomic_write(ended.run.folder / RESULT_FILE, json.dumps(saved).encode())
    return StageResult(evaluation.mean)


def conditions_of(run: GridRun, episodes: int) -> Tree:
    """What a resume may change. A result holds only as long as this stays the same."""
    return dict(run.request.flags.only([*STOPS, "eval_every", "eval_episodes"])) | {"episodes": episodes}


def read_result(run: GridRun, episodes: int) -> RunResult:
    folder = run.folder
    result = RunResult(run.task, run.algorithm, run.policy, run.seed, "unfinished", folder="/".join(folder.parts[-3:]))
    with contextlib.suppress(UsageError, IndexError):  # The run has not finished a generation.
        latest = load_metrics(folder)[-1]
        progress = {"generations": latest["generation"], "timesteps": latest["timesteps"]}
        result = dataclasses.replace(result, seconds=latest["wall_time"], **progress)
    with contextlib.suppress(OSError, ValueError):
        saved = json.loads((folder / RESULT_FILE).read_bytes())
        if saved["conditions"] == conditions_of(run, episodes) and saved["generation"] == result.generations:
            return dataclasses.replace(result, status="finished", **saved["figures"])
    with contextlib.suppress(OSError):
        failure = (folder / ERROR_FILE).read_text(encoding="utf-8", errors="replace")
        return dataclasses.replace(result, status="failed", error=failure_summary(failure))
    return result


def by_kind(results: Iterable[RunResult]) -> dict[tuple[str, str, str], list[RunResult]]:
    """The seeds of each task, algorithm and policy."""
    groups: dict[tuple[str, str, str], list[RunResult]] = {}
    for result in results:
        groups.setdefault((result.task, result.algorithm, result.policy), []).append(result)
    return groups


def results_csv(results: list[RunResult]) -> str:
    header = [field.name for field in dataclasses.fields(RunResult)]
    return csv_text([header, *(vars(result).values() for result in results)])


def _evaluate_saved_policy(ended: EndedRun, episodes: int) -> Evaluation:
    """As `es-eval` does it, so every run has the same seeds."""
    policies = PolicySet.from_tree(read_policy_file(ended.run.folder)[keys.POLICIES])
    problem = dataclasses.replace(ended.problem, policies=policies, runner=ended.problem.env_info.runner)
    with ended.stop_requests.interruptible:
        return evaluate_saved(ended.pool, problem, episodes, seed=0).evaluation
