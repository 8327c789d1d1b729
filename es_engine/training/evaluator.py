"""When the centre is evaluated, and which policy is the best so far."""

from typing import NamedTuple

from es_engine.cluster import Pool
from es_engine.policies.policy_set import PolicySet
from es_engine.rollouts.evaluation import Evaluation, evaluate
from es_engine.rollouts.seeds import Purpose
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree
from es_engine.training.config.schema import Settings
from es_engine.training.confirmation import SIMD_EPISODES, Confirmation, is_affordable, warn_of_gap
from es_engine.training.problem import Problem

_TRAINING_STEPS = 10  # for each step of automatic evaluation
# An evaluation idles most ranks of a large job, so a wide generation is evaluated less often, whatever its ranks.
_WIDE_EPISODES, _LONGEST_PAUSE = 500, 10  # one more generation between evaluations for so many episodes, up to this
_WIDE_SIMD_EPISODES = 100  # an evaluation in the lanes is about one vector, so it idles even a second rank


class EvaluatedPolicy(NamedTuple):
    policies: PolicySet
    generation: int
    evaluation: Evaluation


class PolicyEvaluator:
    """Every evaluation has the same seeds, so that policies differ by their merit and not by their starts."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self._problem, self._settings = problem, settings
        self.enabled = settings.eval_every != 0
        self.best: EvaluatedPolicy | None = None
        self.last_generation = -1  # that was evaluated
        self._steps = 0
        self._confirmation: Confirmation | None = None  # the last one

    def is_due(self, latest: Metrics) -> bool:
        """Whether to evaluate after the generation that follows `latest`."""
        every = self._settings.eval_every
        if every != "auto":
            return self.enabled and (latest.get("generation", 0) + 1) % every == 0
        generation = latest.get("generation", 0)
        episodes = latest.get("episodes", 0) // max(1, generation)
        wide = _WIDE_SIMD_EPISODES if self._problem.physics == "simd" else _WIDE_EPISODES
        if generation + 1 - self.last_generation < min(1 + episodes // wide, _LONGEST_PAUSE):
            return False
        longest = self._problem.limit
        if not (self._problem.env_info.step_limit or self._settings.rollout.max_steps):  # the default cap says nothing
            longest = min(longest, 2 * latest.get("length_mean", longest))
        return bool(
            _TRAINING_STEPS * (self._steps + self._settings.eval_episodes * longest) <= latest.get("timesteps", 0)
        )

    def verdict(self, pool: Pool, policies: PolicySet, generation: int) -> EvaluatedPolicy:
        found = self._evaluate(pool, policies, self._problem.runner, Purpose.EVALUATION, self._settings.eval_episodes)
        return EvaluatedPolicy(policies, generation, found)

    def record(self, verdict: EvaluatedPolicy) -> None:
        self.best, self.last_generation = self.better(verdict), verdict.generation
        self._steps += verdict.evaluation.steps

    def outdated(self) -> EvaluatedPolicy | None:
        """The best verdict, if `eval_episodes` has changed since, so that later ones cannot be compared with it."""
        best = self.best if self.enabled else None
        return best if best and best.evaluation.episodes != self._settings.eval_episodes else None

    def better(self, verdict: EvaluatedPolicy) -> EvaluatedPolicy:
        """A tie goes to the later policy, which has trained for longer."""
        if self.best is None or verdict.evaluation.sort_key >= self.best.evaluation.sort_key:
            return verdict
        failed = self._confirmation_of(self.best)  # then it owes its place to luck, and must not keep others out
        if failed and not self.has_reached(failed.target) and verdict.evaluation.reaches(failed.target):
            return verdict
        return self.best

    def has_reached(self, target: float | None) -> bool:
        """Whether the best policy has. The SIMD simulator's word is not enough."""
        if target is None or self.best is None or not self.best.evaluation.reaches(target):
            return False
        if self._problem.physics != "simd":
            return True
        confirmed = self._confirmed(self.best)
        return confirmed is not None and confirmed.reaches(target)

    def needs_confirmation(self, target: float, training_steps: int) -> bool:
        """Whether the best policy has reached the target in the lanes, and is due to be tested in Gymnasium."""
        best = self.best
        if self._problem.physics != "simd" or best is None or not best.evaluation.reaches(target):
            return False
        last = self._confirmation_of(best)
        if (last and last.target == target) or self._confirmed(best):
            return False
        return is_affordable(self._confirmation_costs(), training_steps, best.evaluation, target)

    def confirm(self, pool: Pool, target: float) -> Evaluation | None:
        """Return Gymnasium's evaluation. New seeds in the lanes come first, and may show cheaply there is no need."""
        best = self.best
        assert best is not None
        simd = self._on_new_seeds(pool, best.policies)
        gymnasium = self._in_environment(pool, best.policies, simd) if simd.reaches(target) else None
        costs = self._confirmation_costs() + ([gymnasium.steps] if gymnasium else [])
        self._confirmation = Confirmation(best.generation, target, gymnasium, costs)
        return gymnasium

    def closing(self, pool: Pool, verdict: EvaluatedPolicy) -> Evaluation:
        """In the environment itself, on seeds that training and evaluation never had."""
        if confirmed := self._confirmed(verdict):
            return confirmed
        simd = self._on_new_seeds(pool, verdict.policies) if self._problem.physics == "simd" else None
        return self._in_environment(pool, verdict.policies, simd)

    def state(self) -> Tree:
        best = self.best and [self.best.policies.tree(), self.best.generation, self.best.evaluation.tree()]
        return {
            "best": best,
            "last_generation": self.last_generation,
            "steps": self._steps,
            "confirmation": self._confirmation and self._confirmation.tree(),
        }

    def load_state(self, tree: Tree) -> None:
        self.last_generation, self._steps = tree["last_generation"], tree["steps"]
        if tree["best"]:
            policies, generation, evaluation = tree["best"]
            self.best = EvaluatedPolicy(PolicySet.from_tree(policies), generation, Evaluation(**evaluation))
        if tree.get("confirmation"):
            self._confirmation = Confirmation.from_tree(tree["confirmation"])

    def _confirmation_costs(self) -> list[int]:
        return self._confirmation.costs if self._confirmation else []

    def _confirmation_of(self, verdict: EvaluatedPolicy) -> Confirmation | None:
        last = self._confirmation
        if last is None or last.generation != verdict.generation:
            return None
        is_outdated = last.gymnasium is not None and last.gymnasium.episodes != self._settings.eval_episodes
        return None if is_outdated else last

    def _confirmed(self, verdict: EvaluatedPolicy) -> Evaluation | None:
        """The policy's evaluation in Gymnasium, if it has had one."""
        confirmation = self._confirmation_of(verdict)
        return confirmation.gymnasium if confirmation else None

    def _on_new_seeds(self, pool: Pool, policies: PolicySet) -> Evaluation:
        episodes = max(self._settings.eval_episodes, SIMD_EPISODES)
        return self._evaluate(pool, policies, self._problem.runner, Purpose.CLOSING, episodes)

    def _in_environment(self, pool: Pool, policies: PolicySet, simd: Evaluation | None) -> Evaluation:
        found = self._evaluate(
            pool, policies, self._problem.env_info.runner, Purpose.CLOSING, self._settings.eval_episodes
        )
        if simd is not None:
            warn_of_gap(simd, found)
        return found

    def _evaluate(self, pool: Pool, policies: PolicySet, runner: str, purpose: Purpose, episodes: int) -> Evaluation:
        problem = self._problem
        return evaluate(
            pool, problem.runner_spec, runner, policies, episodes, problem.limit, self._settings.seed, purpose
        )
