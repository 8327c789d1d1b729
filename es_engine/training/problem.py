"""What a run trains on: the environment, the policies for it, and the runner."""

from dataclasses import dataclass, replace
from typing import Any

from es_engine.errors import UsageError
from es_engine.policies.policy_set import PolicySet
from es_engine.policies.pytorch.sources import check_modules, with_modules
from es_engine.rollouts.envs.factory import EnvFactory
from es_engine.rollouts.envs.info import EnvInfo
from es_engine.rollouts.inspection import inspect_env
from es_engine.rollouts.runners.base import RunnerSpec
from es_engine.rollouts.runners.choice import RUNNERS, choose_runner, simd_runner_fallback_reason
from es_engine.rollouts.runners.compiled import CompiledRunner
from es_engine.rollouts.runners.simd import SimdRunner
from es_engine.rollouts.simd.choice import Announce, Physics, refusal, warn_of_solver_cap
from es_engine.storage import Tree, keys
from es_engine.training.algorithms import is_learner
from es_engine.training.config.learner_table import frozen_policies
from es_engine.training.config.schema import Settings
from es_engine.training.init_policies import init_policies
from es_native.physics.compiler import this_processor

_ATARI_LIMIT_KEY = "atari_limit_counts_frames"  # Release 0.1.0 counted frames, and did not store this key.


@dataclass(frozen=True)
class Problem:
    """An environment with the policies that a search on it starts from, and the runner for its episodes."""

    runner_spec: RunnerSpec
    policies: PolicySet
    env_info: EnvInfo
    runner: str  # the name of the one that training uses
    reason: str | None  # why that is not a compiled one
    simd_fallback_reason: str | None = None  # why `physics = "auto"` took MuJoCo itself for a robot
    frozen: tuple[str, ...] = ()  # the policies that are not trained, and whose rewards the return leaves out

    @property
    def physics(self) -> Physics:
        return "simd" if self.runner == SimdRunner.name else "mujoco"

    @property
    def limit(self) -> int:
        """The most steps of an episode."""
        return self.runner_spec.settings.limit(self.env_info.step_limit)

    @property
    def has_default_limit(self) -> bool:
        """Whether neither the environment nor the settings limit an episode's steps."""
        return not (self.env_info.step_limit or self.runner_spec.settings.max_steps)

    @property
    def block(self) -> int:
        """How many episodes always go to a rank together."""
        return RUNNERS[self.runner].block(self.runner_spec)

    def tree(self) -> Tree:
        return {
            keys.FIRST_POLICIES: self.policies.tree(),
            "runner": self.runner,
            "reason": self.reason,
            keys.SIMD_FALLBACK_REASON: self.simd_fallback_reason,
            _ATARI_LIMIT_KEY: self.runner_spec.env_factory.atari_limit_counts_frames,
        }

    def summary(self) -> list[tuple[str, str]]:
        """How the episodes run, as labelled lines."""
        if self.physics == "simd":
            reasons = [each.network.fallback_reason for each in self.policies.architectures.values()]
            return [
                ("runner", _with_reason(CompiledRunner.name, reasons[0])),
                ("physics", f"simd, {this_processor().width} lanes"),
            ]
        lines = [("runner", _with_reason(self.runner, self.reason))]
        if self.env_info.is_robot:
            lines.append(("physics", _with_reason(self.physics, self.simd_fallback_reason)))
        return lines


def _with_reason(text: str, reason: str | None) -> str:
    return f"{text} ({reason})" if reason else text


def env_factory_of(settings: Settings, folders: tuple[str, ...], factory: Any = None) -> EnvFactory:
    """`folders` are searched for the user's modules. `factory` is the user's function, if Python passed one."""
    return EnvFactory(settings.env, settings.env_args, settings.wrappers, factory, folders, settings.agents)


def new_problem(settings: Settings, env_factory: EnvFactory, model: Any = None, announce: Announce = None) -> Problem:
    """Make the first policies, and choose their runner."""
    env_info = inspect_env(env_factory)
    policies = init_policies(settings, env_factory, env_info, model)
    return fastest_problem(policies, settings, env_factory, env_info, announce)


def fastest_problem(
    policies: PolicySet, settings: Settings, env_factory: EnvFactory, env_info: EnvInfo, announce: Announce
) -> Problem:
    """These policies on the fastest runner that the environment and the settings allow."""
    spec = RunnerSpec(env_factory, policies.architectures, settings.rollout, env_info.slots)
    learner_reason = None
    if is_learner(settings.algorithm):
        learner_reason = f"{settings.algorithm} needs each transition, which a compiled task does not keep"

    simd_reason = None
    if settings.physics != "mujoco":
        simd_reason = learner_reason or simd_runner_fallback_reason(spec, env_info, settings.compile, announce)
        if simd_reason is None:
            warn_of_solver_cap(env_factory.shared_env())
            return Problem(spec, policies, env_info, SimdRunner.name, None)
        if settings.physics == "simd":
            raise refusal(env_factory.name, simd_reason)

    if learner_reason is None:
        runner, reason = choose_runner(spec, env_info, settings.compile)
    else:
        runner = env_info.runner
        reason = env_info.fallback_reason or learner_reason
    return Problem(spec, policies, env_info, runner, reason, simd_reason, frozen_policies(settings))


def stored_problem(
    settings: Settings, env_factory: EnvFactory, tree: Tree, model: Any = None, announce: Announce = None
) -> Problem:
    """A resumed run keeps its policies' architecture and its runner."""
    env_factory = replace(env_factory, atari_limit_counts_frames=tree.get(_ATARI_LIMIT_KEY, True))
    problem = problem_for(PolicySet.from_tree(tree[keys.FIRST_POLICIES]), settings, env_factory, model)
    check_modules(problem.policies)
    env_info = problem.env_info
    was_compiled = tree["reason"] is None
    if was_compiled and env_info.fallback_reason:
        raise UsageError(
            f"this run trained on the compiled task, and cannot go on with it: {env_info.fallback_reason}. "
            "To train on the environment itself, give --overwrite or another --out"
        )
    if tree["runner"] == SimdRunner.name:
        simd_reason = simd_runner_fallback_reason(problem.runner_spec, env_info, settings.compile, announce)
        if simd_reason:
            raise UsageError(f"this run trained on physics simd, and cannot go on with it: {simd_reason}")
    return replace(
        problem, runner=tree["runner"], reason=tree["reason"], simd_fallback_reason=tree.get(keys.SIMD_FALLBACK_REASON)
    )


def problem_for(policies: PolicySet, settings: Settings, env_factory: EnvFactory, model: Any = None) -> Problem:
    """For policies that exist already. They run on the environment itself. `model` is as for `init_policies`."""
    policies = with_modules(policies, model, env_factory.folders)
    env_info = inspect_env(env_factory)
    check_spaces(policies, env_info, env_factory.name)
    spec = RunnerSpec(env_factory, env_info.architectures_for(policies), settings.rollout, env_info.slots)
    reason = env_info.fallback_reason or "a saved policy runs on the environment itself"
    return Problem(spec, policies, env_info, env_info.runner, reason, frozen=frozen_policies(settings))


def check_spaces(policies: PolicySet, env_info: EnvInfo, env_name: str) -> None:
    needed = list(env_info.policy_specs)
    if needed != list(policies):
        raise UsageError(f"{env_name} needs the policies {needed}, and the saved ones are {list(policies)}")
    for name, policy_spec in env_info.policy_specs.items():
        policy_spec.check_fits(policies[name], env_name, "the saved policy")
