"""When the centre is evaluated, and which policy is the best so far."""

import math
from typing import NamedTuple

from es_engine.cluster import Pool
from es_engine.policies.team import Team
from es_engine.rollouts.evaluation import Evaluation, evaluate
from es_engine.rollouts.jobs import Purpose
from es_engine.storage import Tree
from es_engine.training.problem import Problem
from es_engine.training.settings import Settings
from es_engine.training.trainer import Metrics

_TRAINING_STEPS = 10  # for each step of automatic evaluation
# An evaluation idles most ranks of a large job, so a wide generation is evaluated less often, whatever its ranks.
_WIDE_EPISODES, _LONGEST_PAUSE = 500, 10  # one more generation between evaluations for so many episodes, up to this


class Verdict(NamedTuple):
    team: Team
    generation: int
    evaluation: Evaluation

    @property
    def merit(self) -> tuple[float, float]:
        """Fewer failed episodes come before a higher return."""
        mean = self.evaluation.mean
        return -self.evaluation.failed / self.evaluation.episodes, -math.inf if mean is None else mean


class Judge:
    """Every evaluation has the same seeds, so that policies differ by their merit and not by their starts."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self._problem, self._settings = problem, settings
        self.enabled = settings.eval_every != 0
        self.best: Verdict | None = None
        self.last_generation = -1  # that was evaluated
        self._steps = 0

    def is_due(self, latest: Metrics) -> bool:
        """Whether to evaluate after the generation that follows `latest`."""
        every = self._settings.eval_every
        if every != "auto":
            return self.enabled and (latest.get("generation", 0) + 1) % every == 0
        generation = latest.get("generation", 0)
        episodes = latest.get("episodes", 0) // max(1, generation)
        if generation + 1 - self.last_generation < min(1 + episodes // _WIDE_EPISODES, _LONGEST_PAUSE):
            return False
        longest = self._problem.limit
        if not (self._problem.survey.step_limit or self._settings.rollout.max_steps):  # the default cap says nothing
            longest = min(longest, 2 * latest.get("length_mean", longest))
        return bool(
            _TRAINING_STEPS * (self._steps + self._settings.eval_episodes * longest) <= latest.get("timesteps", 0)
        )

    def verdict(self, pool: Pool, team: Team, generation: int) -> Verdict:
        return Verdict(team, generation, self._evaluate(pool, team, self._problem.runner, Purpose.EVALUATION))

    def record(self, verdict: Verdict) -> None:
        self.best, self.last_generation = self.better(verdict), verdict.generation
        self._steps += verdict.evaluation.steps

    def outdated(self) -> Verdict | None:
        """The best verdict, if `eval_episodes` has changed since, so that later ones cannot be compared with it."""
        best = self.best if self.enabled else None
        return best if best and best.evaluation.episodes != self._settings.eval_episodes else None

    def better(self, verdict: Verdict) -> Verdict:
        """A tie goes to the later policy, which has trained for longer."""
        return verdict if self.best is None or verdict.merit >= self.best.merit else self.best

    def closing(self, pool: Pool, team: Team) -> Evaluation:
        """In the environment itself, on seeds that chose nothing."""
        return self._evaluate(pool, team, self._problem.survey.runner, Purpose.CLOSING)

    def state(self) -> Tree:
        best = self.best and [self.best.team.tree(), self.best.generation, self.best.evaluation.tree()]
        return {"best": best, "last_generation": self.last_generation, "steps": self._steps}

    def load_state(self, tree: Tree) -> None:
        self.last_generation, self._steps = tree["last_generation"], tree["steps"]
        if tree["best"]:
            team, generation, evaluation = tree["best"]
            self.best = Verdict(Team.from_tree(team), generation, Evaluation(**evaluation))

    def _evaluate(self, pool: Pool, team: Team, runner: str, purpose: Purpose) -> Evaluation:
        problem, settings = self._problem, self._settings
        return evaluate(
            pool, problem.setup, runner, team, settings.eval_episodes, problem.limit, settings.seed, purpose
        )
