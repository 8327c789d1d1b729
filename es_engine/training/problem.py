"""What a run trains on: the environment, the policies for it, and the runner."""

from dataclasses import dataclass, replace
from typing import Any

from es_engine.errors import UsageError
from es_engine.policies.team import Team
from es_engine.rollouts.choice import RUNNERS, Survey, choose_runner, simd_runner_obstacle, survey
from es_engine.rollouts.compiled import CompiledRunner
from es_engine.rollouts.environments import Source
from es_engine.rollouts.runner import Setup
from es_engine.rollouts.simd.choice import Announce, Physics, refusal
from es_engine.rollouts.simd.runner import SimdRunner
from es_engine.storage import Tree
from es_engine.training.first_team import first_team
from es_engine.training.learning import LEARNERS
from es_engine.training.settings import Settings
from es_native.physics.compiler import this_processor


@dataclass(frozen=True)
class Problem:
    setup: Setup
    team: Team  # at the start of the search
    survey: Survey
    runner: str  # for training
    reason: str | None  # why it is not the compiled one
    simd_obstacle: str | None = None  # why `physics = "auto"` took MuJoCo itself for a robot

    @property
    def physics(self) -> Physics:
        return "simd" if self.runner == SimdRunner.name else "mujoco"

    @property
    def limit(self) -> int:
        """The most steps of an episode."""
        return self.setup.settings.limit(self.survey.step_limit)

    @property
    def block(self) -> int:
        """The episodes that always go to a rank together."""
        return RUNNERS[self.runner].block(self.setup)

    def tree(self) -> Tree:
        return {
            "first_team": self.team.tree(),
            "runner": self.runner,
            "reason": self.reason,
            "simd_obstacle": self.simd_obstacle,
        }

    def summary(self) -> list[tuple[str, str]]:
        """How the episodes run, as labelled lines."""
        if self.physics == "simd":
            return [("runner", CompiledRunner.name), ("physics", f"simd, {this_processor().width} lanes")]
        lines = [("runner", _with_reason(self.runner, self.reason))]
        if self.survey.is_robot:
            lines.append(("physics", _with_reason(self.physics, self.simd_obstacle)))
        return lines


def _with_reason(text: str, reason: str | None) -> str:
    return f"{text} ({reason})" if reason else text


def source_of(settings: Settings, folders: tuple[str, ...], factory: Any = None) -> Source:
    return Source(settings.env, settings.env_args, settings.wrappers, factory, folders, settings.agents)


def new_problem(settings: Settings, source: Source, model: Any = None, announce: Announce = None) -> Problem:
    found = survey(source)
    team = first_team(settings, source, found, model)
    setup = Setup(source, team.architectures, settings.rollout, found.slots)
    learner_obstacle = None
    if settings.algorithm in LEARNERS:
        learner_obstacle = f"{settings.algorithm} needs each transition, which a compiled task does not keep"

    obstacle = None
    if settings.physics != "mujoco":
        obstacle = learner_obstacle or simd_runner_obstacle(setup, found, settings.compile, announce)
        if obstacle is None:
            return Problem(setup, team, found, SimdRunner.name, None)
        if settings.physics == "simd":
            raise refusal(source.name, obstacle)
    if learner_obstacle:
        return Problem(setup, team, found, found.runner, found.obstacle or learner_obstacle, obstacle)
    return Problem(setup, team, found, *choose_runner(setup, found, settings.compile), obstacle)


def stored_problem(settings: Settings, source: Source, tree: Tree, announce: Announce = None) -> Problem:
    """A resumed run keeps its policies' architecture and its runner."""
    problem = problem_for(Team.from_tree(tree["first_team"]), settings, source)
    if tree["reason"] is None and problem.survey.obstacle:
        raise UsageError(f"this run trained on the compiled task, and cannot go on with it: {problem.survey.obstacle}")
    if tree["runner"] == SimdRunner.name:
        obstacle = simd_runner_obstacle(problem.setup, problem.survey, settings.compile, announce)
        if obstacle:
            raise UsageError(f"this run trained on physics simd, and cannot go on with it: {obstacle}")
    return replace(problem, runner=tree["runner"], reason=tree["reason"], simd_obstacle=tree.get("simd_obstacle"))


def problem_for(team: Team, settings: Settings, source: Source) -> Problem:
    """For policies that exist already, on the environment itself."""
    found = survey(source)
    if list(found.roles) != list(team):
        raise UsageError(f"{source.name} needs the policies {list(found.roles)}, and the saved ones are {list(team)}")
    for role, policy in zip(found.roles.values(), team.values(), strict=True):
        for name in ("observation_space", "action_space"):
            if (now := getattr(role, name)) != (saved := getattr(policy, name)):
                raise UsageError(f"the {name} of {source.name} is {now}, and the saved policy's is {saved}")
    recast = {name: replace(team[name].architecture, agents=role.agents) for name, role in found.roles.items()}
    setup = Setup(source, recast, settings.rollout, found.slots)
    return Problem(setup, team, found, found.runner, found.obstacle or "a saved policy runs on the environment itself")
