"""For a run on the SIMD simulator: testing a policy in Gymnasium, whose result is the one that counts."""

import math
import warnings
from dataclasses import dataclass

from es_engine.rollouts.evaluation import Evaluation
from es_engine.storage import Tree

SIMD_EPISODES = 32  # the fewest in an evaluation that is compared with Gymnasium's; they cost next to nothing
# A step in Gymnasium takes as long as about 100 in the SIMD simulator, and these tests may take a fifth of a run.
_TRAINING_STEPS_PER_GYMNASIUM_STEP = 100 * 5
_STANDARD_ERRORS = 4  # two mean returns may differ by this many
_SAME_RETURN = 0.01  # they may always differ by this fraction, because a task can have no noise at all


@dataclass(frozen=True)
class Confirmation:
    """The test of a policy that reached the target in the SIMD simulator."""

    generation: int
    target: float
    gymnasium: Evaluation | None  # None if the policy had already fallen short in the SIMD simulator, on new seeds
    costs: list[int]  # the steps of each test in Gymnasium so far

    def tree(self) -> Tree:
        gymnasium = None if self.gymnasium is None else self.gymnasium.tree()
        return {"generation": self.generation, "target": self.target, "gymnasium": gymnasium, "costs": self.costs}

    @classmethod
    def from_tree(cls, tree: Tree) -> "Confirmation":
        gymnasium = None if tree["gymnasium"] is None else Evaluation.from_tree(tree["gymnasium"])
        return cls(tree["generation"], tree["target"], gymnasium, list(tree["costs"]))


def is_affordable(costs: list[int], training_steps: int, evaluation: Evaluation, target: float) -> bool:
    """Whether the run may test a policy in Gymnasium. This goes by steps and not by the clock, so that a run repeats.

    A second test that passes is free, because it also serves as the final evaluation. So if the policy is far enough
    above the target to pass, that test need not wait.
    """
    standard_error = (evaluation.std or 0.0) / math.sqrt(evaluation.episodes)
    if len(costs) == 1 and evaluation.reaches(target + _STANDARD_ERRORS * standard_error):
        return True
    return _TRAINING_STEPS_PER_GYMNASIUM_STEP * sum(costs) <= training_steps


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
    count_a = len(a.returns)
    count_b = len(b.returns)
    squares = count_a * (a.std or 0.0) ** 2 + count_b * (b.std or 0.0) ** 2
    pooled_variance = squares / max(count_a + count_b - 2, 1)
    standard_error = math.sqrt(pooled_variance * (1 / count_a + 1 / count_b))
    tolerance = max(_STANDARD_ERRORS * standard_error, _SAME_RETURN * abs(b.mean))
    return abs(a.mean - b.mean) > tolerance
