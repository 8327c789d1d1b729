"""What a run trains on: the environment, the policies for it, and the runner."""

from dataclasses import dataclass, replace
from typing import Any

from es_engine.errors import UsageError
from es_engine.policies.policy_set import PolicySet
from es_engine.rl.registry import LEARNERS
from es_engine.rollouts.envs.factory import EnvFactory
from es_engine.rollouts.envs.info import EnvInfo
from es_engine.rollouts.inspection import inspect_env
from es_engine.rollouts.runners.base import RunnerSpec
from es_engine.rollouts.runners.choice import RUNNERS, choose_runner, simd_runner_fallback_reason
from es_engine.rollouts.runners.compiled import CompiledRunner
from es_engine.rollouts.runners.simd import SimdRunner
from es_engine.rollouts.simd.choice import Announce, Physics, refusal
from es_engine.storage import Tree
from es_engine.training.config.schema import Settings
from es_engine.training.init_policies import init_policies
from es_native.physics.compiler import this_processor


@dataclass(frozen=True)
class Problem:
    runner_spec: RunnerSpec
    policies: PolicySet  # at the start of the search
    env_info: EnvInfo
    runner: str  # for training
    reason: str | None  # why it is not the compiled one
    simd_fallback_reason: str | None = None  # why `physics = "auto"` took MuJoCo itself for a robot

    @property
    def physics(self) -> Physics:
        return "simd" if self.runner == SimdRunner.name else "mujoco"

    @property
    def limit(self) -> int:
        """The most steps of an episode."""
        return self.runner_spec.settings.limit(self.env_info.step_limit)

    @property
    def block(self) -> int:
        """The episodes that always go to a rank together."""
        return RUNNERS[self.runner].block(self.runner_spec)

    def tree(self) -> Tree:
        return {
            "first_team": self.policies.tree(),
            "runner": self.runner,
            "reason": self.reason,
            "simd_obstacle": self.simd_fallback_reason,
        }

    def summary(self) -> list[tuple[str, str]]:
        """How the episodes run, as labelled lines."""
        if self.physics == "simd":
            return [("runner", CompiledRunner.name), ("physics", f"simd, {this_processor().width} lanes")]
        lines = [("runner", _with_reason(self.runner, self.reason))]
        if self.env_info.is_robot:
            lines.append(("physics", _with_reason(self.physics, self.simd_fallback_reason)))
        return lines


def _with_reason(text: str, reason: str | None) -> str:
    return f"{text} ({reason})" if reason else text


def env_factory_of(settings: Settings, folders: tuple[str, ...], factory: Any = None) -> EnvFactory:
    return EnvFactory(settings.env, settings.env_args, settings.wrappers, factory, folders, settings.agents)


def new_problem(settings: Settings, env_factory: EnvFactory, model: Any = None, announce: Announce = None) -> Problem:
    found = inspect_env(env_factory)
    policies = init_policies(settings, env_factory, found, model)
    runner_spec = RunnerSpec(env_factory, policies.architectures, settings.rollout, found.slots)
    learner_fallback_reason = None
    if settings.algorithm in LEARNERS:
        learner_fallback_reason = f"{settings.algorithm} needs each transition, which a compiled task does not keep"

    fallback_reason = None
    if settings.physics != "mujoco":
        fallback_reason = learner_fallback_reason or simd_runner_fallback_reason(
            runner_spec, found, settings.compile, announce
        )
        if fallback_reason is None:
            return Problem(runner_spec, policies, found, SimdRunner.name, None)
        if settings.physics == "simd":
            raise refusal(env_factory.name, fallback_reason)
    if learner_fallback_reason:
        return Problem(
            runner_spec,
            policies,
            found,
            found.runner,
            found.fallback_reason or learner_fallback_reason,
            fallback_reason,
        )
    return Problem(runner_spec, policies, found, *choose_runner(runner_spec, found, settings.compile), fallback_reason)


def stored_problem(settings: Settings, env_factory: EnvFactory, tree: Tree, announce: Announce = None) -> Problem:
    """A resumed run keeps its policies' architecture and its runner."""
    problem = problem_for(PolicySet.from_tree(tree["first_team"]), settings, env_factory)
    if tree["reason"] is None and problem.env_info.fallback_reason:
        raise UsageError(
            f"this run trained on the compiled task, and cannot go on with it: {problem.env_info.fallback_reason}"
        )
    if tree["runner"] == SimdRunner.name:
        fallback_reason = simd_runner_fallback_reason(problem.runner_spec, problem.env_info, settings.compile, announce)
        if fallback_reason:
            raise UsageError(f"this run trained on physics simd, and cannot go on with it: {fallback_reason}")
    return replace(
        problem, runner=tree["runner"], reason=tree["reason"], simd_fallback_reason=tree.get("simd_obstacle")
    )


def problem_for(policies: PolicySet, settings: Settings, env_factory: EnvFactory) -> Problem:
    """For policies that exist already, on the environment itself."""
    found = inspect_env(env_factory)
    if list(found.policy_specs) != list(policies):
        raise UsageError(
            f"{env_factory.name} needs the policies {list(found.policy_specs)}, and the saved ones are {list(policies)}"
        )
    for role, policy in zip(found.policy_specs.values(), policies.values(), strict=True):
        for name in ("observation_space", "action_space"):
            if (now := getattr(role, name)) != (saved := getattr(policy, name)):
                raise UsageError(f"the {name} of {env_factory.name} is {now}, and the saved policy's is {saved}")
    recast = {
        name: replace(policies[name].architecture, agents=role.agents) for name, role in found.policy_specs.items()
    }
    runner_spec = RunnerSpec(env_factory, recast, settings.rollout, found.slots)
    return Problem(
        runner_spec,
        policies,
        found,
        found.runner,
        found.fallback_reason or "a saved policy runs on the environment itself",
    )
