"""`es.export`: write a policy in another format, and check the result against the policy."""

import copy
import math
import os
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gymnasium import spaces

from es_engine.errors import EngineError, UsageError, unknown
from es_engine.experiments.saved import load_problem
from es_engine.policies.export.comparison import ActionComparison, compare_actions
from es_engine.policies.export.formats import ExportFormat, check_replaceable, format_for, interface_lines, parts_for
from es_engine.policies.export.parts import PolicyParts
from es_engine.policies.files import read_policies
from es_engine.policies.policy import DEFAULT_POLICY, Policy
from es_engine.policies.policy_set import PolicySet
from es_engine.policies.pytorch.eager import EagerNetwork
from es_engine.policies.pytorch.sources import with_modules
from es_engine.policies.spaces import Space
from es_engine.rollouts.observing import collect_observations
from es_engine.training.problem import Problem
from es_engine.training.run import Run
from es_engine.user_code import engine_block

# The check takes as many observations as these limits allow.
_FEWEST_OBSERVATIONS = 2
_MOST_OBSERVATIONS = 500
_MOST_NUMBERS = 5_000_000  # in all observations together


@dataclass(frozen=True)
class Export:
    """The result of `es.export`: what was written, and how closely it matches the policy."""

    path: Path
    difference: float  # the largest, over all numbers of all actions; NaN if there was no check
    observations: int  # how many the check used
    text: str  # the report that `es-export` prints

    def __str__(self) -> str:
        return self.text


@engine_block()
def export(
    source: Any,
    path: str | os.PathLike[str],
    *,
    policy: str | None = None,
    env: str | None = None,
    float32: bool = False,
) -> Export:
    """Write `source` as a .py, .c, .npz, .keras, .onnx or .pt file, or as a folder with a SavedModel, and check it.

    `source` is a run, its folder, a policy file or a policy. `policy` names one of the policies of a multi-agent run.
    `env` is the environment for the check, in place of the run's own. `float32` keeps float64 out of an ONNX or C
    file. Nothing is written if the check fails. Without a compiler, a C file is written unchecked, with a warning.
    """
    if isinstance(source, Run):
        source = source.folder
    policies = _policies_of(source)
    name = _choose_policy(policies, policy)

    target = _checked_target(path)
    export_format = format_for(os.fspath(path), policies[name].architecture.network)
    parts = parts_for(export_format, policies[name], float32)
    absolute_target = target.absolute()  # the environment may change the current folder
    with _draft_folder(absolute_target, export_format) as folder:
        problem = _problem_for_check(source, env)
        if problem is not None:
            policies = with_modules(policies, None, problem.runner_spec.env_factory.folders)
        observations, origin = _observations_for_check(problem, policies, name)
        chosen = copy.copy(policies[name])  # the check must not change the memory of the caller's policy
        draft = _draft_path(Path(folder), target, export_format)
        try:
            comparison = _write_checked(chosen, parts, export_format, observations, draft)
            _move_into_place(draft, absolute_target)
        except OSError as error:
            raise EngineError(f"cannot write {absolute_target}: {error.strerror or error}") from error

    lines = [f"Wrote {target}, {export_format.name}.", *interface_lines(export_format, chosen, parts, target)]
    if comparison is None:
        lines.append(f"Not checked: {export_format.if_unchecked}.")
        return Export(target, math.nan, 0, "\n".join(lines))
    lines.append(f"Checked on {len(observations):,} observations {origin}: {comparison}.")
    return Export(target, comparison.largest_difference, len(observations), "\n".join(lines))


def _policies_of(source: Any) -> PolicySet:
    if isinstance(source, PolicySet):
        return source
    if isinstance(source, Policy):
        return PolicySet({DEFAULT_POLICY: source})
    if isinstance(source, str | os.PathLike):
        return read_policies(source)
    raise UsageError(f"export needs a run, its folder, a policy file or a policy, got a {type(source).__name__}")


def _choose_policy(policies: PolicySet, name: str | None) -> str:
    if name is not None:
        if name not in policies:
            raise unknown("policy", name, policies)
        return name
    if len(policies) > 1:
        names = " or ".join(policies)
        raise UsageError(f"this run has several policies, and an export holds one; add --policy {names}")
    return next(iter(policies))


def _checked_target(path: Any) -> Path:
    if isinstance(path, str | os.PathLike):
        has_name = Path(path).name.strip(".") != ""  # "", "." and ".." have none
        if has_name and "\0" not in str(path):
            return Path(path).expanduser()
    raise UsageError(f"an export needs the name of a file or a new folder, such as policy.py, got {path!r:.80}")


def _draft_folder(target: Path, export_format: ExportFormat) -> tempfile.TemporaryDirectory[str]:
    """A temporary folder beside the target, so that a rename can move the finished export into place."""
    try:
        check_replaceable(target, export_format)
        target.parent.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent)
    except OSError as error:
        raise UsageError(f"cannot write {target}: {error.strerror}") from None


def _write_checked(
    policy: Policy, parts: PolicyParts, export_format: ExportFormat, observations: list[Any], draft: Path
) -> ActionComparison | None:
    """Write a draft, and refuse it unless it acts as the policy does. None if this machine cannot run it."""
    export_format.write(policy, parts, draft)
    exported = export_format.load(policy, parts, draft)
    if exported is None:
        return None
    comparison = compare_actions(policy, exported, observations)
    if not comparison.passed:
        cause = ". ".join(filter(None, [str(comparison), export_format.if_different]))
        raise EngineError(f"the export does not act as the policy does, so nothing was written: {cause}")
    return comparison


def _draft_path(folder: Path, target: Path, export_format: ExportFormat) -> Path:
    """A draft file has the stem of the target, because the names in a C file begin with it."""
    example = Path(export_format.example)
    return folder / (target.stem + example.suffix if example.suffix else example)


def _move_into_place(draft: Path, target: Path) -> None:
    """A rename cannot replace a folder that has files. So an older folder moves aside, and returns after a failure."""
    older = draft.with_name("replaced")
    try:
        if target.is_dir():
            target.rename(older)
        draft.replace(target)
    finally:
        if older.exists() and not target.exists():
            older.rename(target)


def _problem_for_check(source: Any, env: str | None) -> Problem | None:
    """The policy in its environment, if that can be made."""
    if isinstance(source, Policy | PolicySet):
        if env is not None:
            raise UsageError("env goes with a run or its folder, which holds the environment's settings")
        return None
    try:
        return load_problem(source, env)
    except (UsageError, ImportError) as error:
        if env is not None:
            raise
        warnings.warn(f"checking on random observations: {error}", RuntimeWarning, stacklevel=3)
        return None


def _observations_for_check(problem: Problem | None, policies: PolicySet, name: str) -> tuple[list[Any], str]:
    """Observations from the policy's environment, or else random ones, and the words that say where they are from."""
    codec = policies[name].architecture.observations
    count = min(_MOST_OBSERVATIONS, _MOST_NUMBERS // codec.size)
    count = max(_FEWEST_OBSERVATIONS, count)
    network = policies[name].architecture.network
    if problem is None or (isinstance(network, EagerNetwork) and not network.has_module):
        return _random_observations(codec.space, count)

    vectors = collect_observations(problem.runner_spec, problem.env_info, policies, name, count)
    observations = [spaces.unflatten(codec.space, vector) for vector in vectors]  # the codec flattens as Gymnasium does
    return observations, f"from {problem.runner_spec.env_factory.name}"


def _random_observations(space: Space, count: int) -> tuple[list[Any], str]:
    space = copy.deepcopy(space)  # seeding must not change the caller's space
    space.seed(0)
    return [space.sample() for _ in range(count)], "drawn from the observation space"
