"""A new run's warnings about its environment: it does not repeat, or every episode ends at its first step."""

import warnings

from es_engine.cluster import Pool
from es_engine.rollouts.repetition import repetition_fault
from es_engine.rollouts.runners.function import FunctionRunner
from es_engine.search.trainer import Metrics
from es_engine.training.problem import Problem


def env_repetition_fault(pool: Pool, problem: Problem, seed: int) -> str | None:
    """How the environment itself failed to repeat, if it did. The pool must have a `RolloutWorker`."""
    return repetition_fault(pool, problem.runner_spec, problem.env_info.runner, problem.policies, problem.limit, seed)


def warn_unless_env_repeats(pool: Pool, problem: Problem, seed: int) -> None:
    """A compiled task is not tried: it has been compared with its environment, and draws only from the seed."""
    is_compiled = problem.runner != problem.env_info.runner
    fault = None if is_compiled else env_repetition_fault(pool, problem, seed)
    if fault is not None:
        message = (
            f"{problem.runner_spec.env_factory.name} does not repeat: {fault}. The run goes on, but its result will "
            "change with a resume, with the number of workers, or by chance"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def instant_ending(problem: Problem, mean_length: float) -> str | None:
    """What to tell the user if all episodes ended at their first step, in a task that is not meant to be that short."""
    is_function = problem.env_info.runner == FunctionRunner.name
    if mean_length > 1 or problem.limit == 1 or (is_function and problem.has_default_limit):
        return None
    if problem.env_info.is_robot:
        advice = "the robot may start outside its healthy range, such as the argument healthy_z_range"
    elif is_function:
        advice = "see when the function returns"
    else:
        advice = "see when step() returns terminated or truncated"
    return f"every episode ended at its first step; {advice}. If the task has only one step, set rollout.max_steps=1"


def warn_of_instant_endings(problem: Problem, first_line: Metrics) -> None:
    """`first_line` has the metrics of the first generation."""
    if problem.has_default_limit and not problem.env_info.is_robot:  # Nothing says that the task is longer.
        return
    starts_short = problem.runner_spec.settings.first_max_steps == 1
    if starts_short or first_line["failed_episodes"] or not first_line["episodes"]:
        return
    message = instant_ending(problem, first_line["length_mean"])
    if message is not None:
        warnings.warn(f"in {problem.runner_spec.env_factory.name}, {message}", RuntimeWarning, stacklevel=2)
