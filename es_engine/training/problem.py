"""What a run trains on: the environment, the policies for it, and the runner."""

from dataclasses import dataclass, replace
from typing import Any

from es_engine.errors import UsageError
from es_engine.policies.team import Team
from es_engine.rollouts.choice import Survey, choose_runner, survey
from es_engine.rollouts.environments import Source
from es_engine.rollouts.runner import Setup
from es_engine.storage import Tree
from es_engine.training.first_team import first_team
from es_engine.training.learning import LEARNERS
from es_engine.training.settings import Settings


@dataclass(frozen=True)
class Problem:
    setup: Setup
    team: Team  # at the start of the search
    survey: Survey
    runner: str  # for training
    reason: str | None  # why it is not the compiled one

    @property
    def limit(self) -> int:
        """The most steps of an episode."""
        return self.setup.settings.limit(self.survey.step_limit)

    def tree(self) -> Tree:
        return {"first_team": self.team.tree(), "runner": self.runner, "reason": self.reason}


def source_of(settings: Settings, folders: tuple[str, ...], factory: Any = None) -> Source:
    return Source(settings.env, settings.env_args, settings.wrappers, factory, folders, settings.agents)


def new_problem(settings: Settings, source: Source, model: Any = None) -> Problem:
    found = survey(source)
    team = first_team(settings, source, found, model)
    setup = Setup(source, team.architectures, settings.rollout, found.slots)
    if settings.algorithm in LEARNERS:
        reason = found.obstacle or f"{settings.algorithm} needs each transition, which a compiled task does not keep"
        return Problem(setup, team, found, found.runner, reason)
    return Problem(setup, team, found, *choose_runner(setup, found, settings.compile))


def stored_problem(settings: Settings, source: Source, tree: Tree) -> Problem:
    """A resumed run keeps its policies' architecture and its runner."""
    problem = problem_for(Team.from_tree(tree["first_team"]), settings, source)
    if tree["reason"] is None and problem.survey.obstacle:
        raise UsageError(f"this run trained on the compiled task, and cannot go on with it: {problem.survey.obstacle}")
    return Problem(problem.setup, problem.team, problem.survey, tree["runner"], tree["reason"])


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
