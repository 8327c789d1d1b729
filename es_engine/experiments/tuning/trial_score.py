"""The score of one seed of a trial."""

import math

from es_engine.experiments.scheduling.stages import EndedRun, StageResult
from es_engine.experiments.scores import final_score
from es_engine.search.trainer import Metrics


def trial_score(ended: EndedRun) -> StageResult:
    run = ended.run
    evaluated = [line for line in run.metrics if "eval_failed_episodes" in line]
    returns = [_return_or_worst(line["eval_return"], line["eval_failed_episodes"]) for line in evaluated]
    # Use the final evaluation if the budget was too short for any other, or if the others were not in Gymnasium.
    if run.closing is not None and (not returns or run.settings["physics"] == "simd"):
        returns = [_return_or_worst(run.closing.mean, run.closing.failed)]
    score = final_score(returns or [-math.inf])
    if not math.isfinite(score) or _last_failed_entirely(evaluated):
        return StageResult(-math.inf, "diverged: episodes of its last evaluations failed")
    return StageResult(score)


def _return_or_worst(mean_return: float | None, failed_episodes: int) -> float:
    """One failed episode spoils an evaluation: the mean of the others would reward falling over early."""
    return -math.inf if failed_episodes or mean_return is None else mean_return


def _last_failed_entirely(evaluated: list[Metrics]) -> bool:
    return bool(evaluated) and evaluated[-1]["eval_return"] is None
