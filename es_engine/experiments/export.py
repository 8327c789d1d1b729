"""Exporting a policy, and checking the export against it."""

import copy
import functools
import operator
import os
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from es_engine.errors import EngineError, UsageError, unknown
from es_engine.experiments.saved import load_problem
from es_engine.policies.export.formats import PYTHON, check_replaceable, format_for
from es_engine.policies.export.graph import signatures
from es_engine.policies.export.parts import parts_of
from es_engine.policies.files import read_policy_file
from es_engine.policies.policy import Policy
from es_engine.policies.policy_set import DEFAULT_POLICY, PolicySet
from es_engine.rollouts.observing import watch
from es_engine.training.run import Run

_OBSERVATIONS, _MOST_NUMBERS = 500, 5_000_000
_REMEMBERED_STEPS = 50  # rounding errors may grow without bound in a recurrent network
_TOLERANCE = 1e-3  # of an action, relative to its size or to half its range, where those are above 1
_NEAR_TIES = 0.01  # the share of choices that rounding may turn


@dataclass(frozen=True)
class Export:
    """What was written, and how it compared."""

    path: Path
    difference: float  # the largest, over all numbers of all actions
    observations: int
    text: str

    def __str__(self) -> str:
        return self.text


def export(source: Any, path: str | os.PathLike[str], *, policy: str | None = None, env: str | None = None) -> Export:
    """Write `source` as policy.py, policy.keras, policy.onnx, or a folder with a SavedModel, and check the result.

    `source` is a run, its folder, a policy file or a policy. `policy` chooses among a team's policies, and `env` is the
    environment for the check in place of the run's own. Nothing is written unless the check passes.
    """
    source = source.folder if isinstance(source, Run) else source
    policies = _team(source)
    name = _chosen(policies, policy)
    own = copy.copy(policies[name])  # with a memory of its own
    if not isinstance(path, str | os.PathLike) or not Path(path).name.strip(".") or "\0" in str(path):
        raise UsageError(f"an export needs the name of a file or a new folder, such as policy.py, got {path!r:.80}")
    chosen, target = format_for(os.fspath(path), own.architecture.network), Path(path).expanduser()
    try:
        check_replaceable(target, chosen)
        target.parent.mkdir(parents=True, exist_ok=True)
        drafts = tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent)
    except OSError as error:
        raise UsageError(f"cannot write {target}: {error.strerror}") from None
    with drafts:
        observations, origin = _observations(source, env, policies, name)
        draft = Path(drafts.name, chosen.example)
        try:
            chosen.write(own, draft)
            difference, verdict = _compare(own, chosen.load(own, draft), observations)
            if target.is_dir():
                target.rename(draft.with_name("replaced"))
            draft.replace(target)
        except OSError as error:
            raise EngineError(f"cannot write {target}: {error.strerror or error}") from error
    lines = [f"Wrote {target}, {chosen.name}.", *([] if chosen is PYTHON else _tensors(own))]
    lines.append(f"Checked on {len(observations):,} observations {origin}: {verdict}.")
    return Export(target, difference, len(observations), "\n".join(lines))


def _team(source: Any) -> PolicySet:
    if isinstance(source, Policy | PolicySet):
        return source if isinstance(source, PolicySet) else PolicySet({DEFAULT_POLICY: source})
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"export needs a run, its folder, a policy file or a policy, got a {type(source).__name__}")
    return PolicySet.from_tree(read_policy_file(source)["team"])


def _chosen(policies: PolicySet, name: str | None) -> str:
    if name is None and len(policies) > 1:
        raise UsageError(
            f"this run has several policies, and an export holds one; add --policy {' or '.join(policies)}"
        )
    if name is not None and name not in policies:
        raise unknown("policy", name, policies)
    return next(iter(policies)) if name is None else name


def _observations(source: Any, env: str | None, policies: PolicySet, name: str) -> tuple[list[Any], str]:
    """Those that the policy meets in its environment, or else samples of its space, and where they are from."""
    codec = policies[name].architecture.observations
    count = max(2, min(_OBSERVATIONS, _MOST_NUMBERS // codec.size))
    if isinstance(source, Policy | PolicySet):
        if env is not None:
            raise UsageError("env goes with a run or its folder, which holds the environment's settings")
    else:
        try:
            problem = load_problem(source, env)
        except (UsageError, ImportError) as error:
            if env is not None:
                raise
            warnings.warn(f"checking on random observations: {error}", RuntimeWarning, stacklevel=3)
        else:
            vectors = watch(problem.runner_spec, problem.env_info, policies, name, count)
            seen = [spaces.unflatten(codec.space, vector) for vector in vectors]  # the codec has Gymnasium's layout
            return seen, f"from {problem.runner_spec.env_factory.name}"
    space = copy.deepcopy(codec.space)
    space.seed(0)
    return [space.sample() for _ in range(count)], "drawn from the observation space"


def _compare(policy: Policy, exported: Any, observations: list[Any]) -> tuple[float, str]:
    """The largest difference, and a sentence on it."""
    leaves = policy.architecture.actions.leaves
    rows = []
    for index, observation in enumerate(observations):
        for each in (policy, exported) if index % _REMEMBERED_STEPS == 0 else ():
            each.reset()
        rows.append([_numbers(each.act(observation), leaves) for each in (policy, exported)])
    expected, found = np.swapaxes(rows, 0, 1)
    errors = np.abs(found - expected)
    components = policy.architecture.actions.components
    smooth = np.array([component.noisy for component in components])
    reach = np.array([0 if component.options else component.scale for component in components])  # of an output of 1
    turned = np.count_nonzero(~(errors <= _TOLERANCE * reach)[:, ~smooth])
    verdict = f"the largest difference in an action is {errors.max():.2g}"
    verdict += f"; {turned:,} of {errors[:, ~smooth].size:,} choices differ" * bool(turned)
    close = (errors <= _TOLERANCE * np.maximum(np.maximum(1, reach), np.abs(expected)))[:, smooth].all()
    if not close or turned > _NEAR_TIES * errors[:, ~smooth].size:
        raise EngineError(f"the export does not act as the policy does, so nothing was written: {verdict}")
    return float(errors.max()), verdict


def _numbers(action: Any, leaves: list[Any]) -> Any:
    values = [np.ravel(functools.reduce(operator.getitem, path, action)) for path, _ in leaves]
    return np.concatenate(values, dtype=np.float64)


def _tensors(policy: Policy) -> list[str]:
    parts = parts_of(policy)
    labels = {leaf["name"]: leaf["label"] for leaf in parts["observations"] + parts["actions"] if leaf["path"]}
    return [
        f"  {side:<7}{name:<16}{dtype:<8}[{', '.join(['batch', *map(str, shape)])}]  {labels.get(name, '')}".rstrip()
        for side, signature in zip(("input", "output"), signatures(parts), strict=True)
        for name, (shape, dtype) in signature.items()
    ]
