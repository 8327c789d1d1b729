"""For a run on the SIMD simulator: measuring a policy in Gymnasium, which has the last word."""

import dataclasses
import math
import warnings
from dataclasses import dataclass

from es_engine.rollouts.evaluation import Evaluation
from es_engine.storage import Tree

SIMD_EPISODES = 32  # the fewest in an evaluation that stands beside Gymnasium's; they cost next to nothing
# A step in Gymnasium takes as long as about 100 in the lanes, and confirmations may take a fifth of a run.
_TRAINING_STEPS = 100 * 5  # for each of their steps
_STANDARD_ERRORS = 4  # by which two mean returns may differ
_SAME_RETURN = 0.01  # and the share by which they always may, as a task can have no noise at all


@dataclass(frozen=True)
class Confirmation:
    """The test of a policy that reached the target in the lanes."""

    generation: int
    target: float
    gymnasium: Evaluation | None  # None if the policy fell short in the lanes already, on new seeds
    costs: list[int]  # the steps of each test in Gymnasium so far

    def tree(self) -> Tree:
        return dataclasses.asdict(self)

    @classmethod
    def from_tree(cls, tree: Tree) -> "Confirmation":
        gymnasium = tree["gymnasium"] and Evaluation(**tree["gymnasium"])
        return cls(tree["generation"], tree["target"], gymnasium, list(tree["costs"]))


def is_affordable(costs: list[int], training_steps: int, evaluation: Evaluation, target: float) -> bool:
    """Whether the run may test a policy in Gymnasium. It goes by steps and not by the clock, so that a run repeats.

    A second test that passes costs nothing, as the run then needs none at its end. So it may come early if sure to.
    """
    standard_error = (evaluation.std or 0.0) / math.sqrt(evaluation.episodes)
    if len(costs) == 1 and evaluation.reaches(target + _STANDARD_ERRORS * standard_error):
        return True
    return _TRAINING_STEPS * sum(costs) <= training_steps


def warn_of_gap(simd: Evaluation, gymnasium: Evaluation) -> None:
    if _differ(simd, gymnasium):
        message = (
            f"the simulators disagree on this policy's return: {simd} in the SIMD simulator, and {gymnasium} in "
            "Gymnasium. Trust the second, and try --physics mujoco"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _differ(a: Evaluation, b: Evaluation) -> bool:
    """Student's test of two means, with a pooled std."""
    if a.mean is None or b.mean is None:
        return (a.mean is None) != (b.mean is None)
    counts = len(a.returns), len(b.returns)
    squares = sum(count * (each.std or 0.0) ** 2 for count, each in zip(counts, (a, b), strict=True))
    standard_error = math.sqrt(squares / max(sum(counts) - 2, 1) * (1 / counts[0] + 1 / counts[1]))
    return abs(a.mean - b.mean) > max(_STANDARD_ERRORS * standard_error, _SAME_RETURN * abs(b.mean))
