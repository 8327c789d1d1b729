"""When the policy is evaluated during training, and which one is the best so far."""

from dataclasses import dataclass, replace

from es_engine.cluster import Pool
from es_engine.policies.policy_set import PolicySet
from es_engine.rollouts.evaluation import Evaluation, evaluate
from es_engine.rollouts.seeds import Purpose
from es_engine.rollouts.step_info import names_in, warn_of_missing
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree
from es_engine.training.config.schema import Settings
from es_engine.training.confirmation import SIMD_EPISODES, Confirmation, is_affordable, warn_of_gap
from es_engine.training.problem import Problem

# The rules of `eval_every = "auto"`. They go by steps and episodes, never by ranks or time, so that a run repeats.
_TRAINING_STEPS_PER_EVALUATION_STEP = 10
# An evaluation leaves most ranks of a large job idle. So for every so many episodes in a generation, one more
# generation passes between two evaluations. In the SIMD simulator an evaluation is one vector, on one rank.
_EPISODES_PER_SKIP = {"mujoco": 500, "simd": 100}
_LONGEST_INTERVAL = 10  # generations
# A compiled task that lacks the wanted info gets it from episodes in Gymnasium, which may take a tenth of a run's time.
# A step there takes as long as up to 200 compiled steps, or as 5 if MuJoCo itself computes those.
_TRAINING_STEPS_PER_INFO_STEP = 10 * 200
_MUJOCO_STEPS_PER_INFO_STEP = 10 * 5


@dataclass(frozen=True)
class EvaluatedPolicy:
    """The policies after some generation, and how well they did."""

    policies: PolicySet
    generation: int
    evaluation: Evaluation
    info_episode: Evaluation | None = None  # the first episode again in Gymnasium, if only that gives the info

    def metrics(self) -> Metrics:
        evaluation = self.evaluation
        metrics: Metrics = {"eval_return": evaluation.mean, "eval_failed_episodes": evaluation.failed}
        metrics |= {f"eval_return/{name}": mean for name, mean in evaluation.by_policy.items()}
        return metrics | (self.info_episode or evaluation).info

    def stored(self) -> list[object]:
        return [self.policies.tree(), self.generation, self.evaluation.tree()]


class PolicyEvaluator:
    """Evaluates policies and keeps the best. Every evaluation has the same seeds, so that they can be compared."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self._problem = problem
        self._settings = settings
        self.enabled = settings.eval_every != 0
        self.best: EvaluatedPolicy | None = None
        self._last_generation = -1  # the last that was evaluated
        self._steps = 0  # of all evaluations so far
        self._info_steps = 0  # of all episodes that ran only for their info
        self._has_checked_info = False
        self._confirmation: Confirmation | None = None  # the last one

    def is_due(self, latest: Metrics) -> bool:
        """Whether to evaluate after the next generation. `latest` is the last line of metrics."""
        every = self._settings.eval_every
        if every == "auto":
            return self._has_waited(latest) and self._can_afford(latest)
        next_generation: int = latest.get("generation", 0) + 1
        return self.enabled and next_generation % every == 0

    def evaluate(self, pool: Pool, policies: PolicySet, generation: int) -> EvaluatedPolicy:
        """Changes nothing; `record` does."""
        evaluation = self._run(pool, policies, self._problem.runner, Purpose.EVALUATION, self._settings.eval_episodes)
        return EvaluatedPolicy(policies, generation, evaluation)

    def with_info(self, pool: Pool, evaluated: EvaluatedPolicy, training_steps: int) -> EvaluatedPolicy:
        """Add an episode in Gymnasium, if the evaluation could not give the info and the run can afford one."""
        problem = self._problem
        is_missing = self._settings.info and not evaluated.evaluation.info
        is_on_mujoco = problem.env_info.is_robot and problem.physics == "mujoco"
        cost = _MUJOCO_STEPS_PER_INFO_STEP if is_on_mujoco else _TRAINING_STEPS_PER_INFO_STEP
        if not is_missing or cost * self._info_steps > training_steps:
            return evaluated
        episode = self._run(pool, evaluated.policies, problem.env_info.runner, Purpose.EVALUATION, episodes=1)
        return replace(evaluated, info_episode=episode)

    def record(self, evaluated: EvaluatedPolicy) -> None:
        self.best = self._better(evaluated)
        self._last_generation = evaluated.generation
        self._steps += evaluated.evaluation.steps
        if evaluated.info_episode is not None:
            self._info_steps += evaluated.info_episode.steps

    @property
    def is_best_outdated(self) -> bool:
        """Whether `eval_episodes` has changed on a resume, so that new evaluations cannot be compared with the best."""
        if self.best is None or not self.enabled:
            return False
        return self.best.evaluation.episodes != self._settings.eval_episodes

    def evaluate_best_again(self, pool: Pool) -> None:
        assert self.best is not None
        self.best = self.evaluate(pool, self.best.policies, self.best.generation)

    def forget_confirmation(self) -> None:
        """For a run whose environment has changed since."""
        self._confirmation = None

    def has_reached(self, target: float | None) -> bool:
        """Whether the best policy has reached the target. In the SIMD simulator, Gymnasium must have confirmed it."""
        if target is None or self.best is None or not self.best.evaluation.reaches(target):
            return False
        if self._problem.physics != "simd":
            return True
        in_gymnasium = self._gymnasium_evaluation(self.best)
        return in_gymnasium is not None and in_gymnasium.reaches(target)

    def needs_confirmation(self, target: float, training_steps: int) -> bool:
        """Whether the best policy has reached the target in the SIMD simulator, and is due for a test in Gymnasium."""
        best = self.best
        if self._problem.physics != "simd" or best is None or not best.evaluation.reaches(target):
            return False
        earlier = self._confirmation_of(best)
        if earlier is not None and (earlier.target == target or earlier.gymnasium is not None):
            return False
        return is_affordable(self._confirmation_costs(), training_steps, best.evaluation, target)

    def confirm(self, pool: Pool, target: float) -> Evaluation | None:
        """Test the best policy in Gymnasium, and return that evaluation.

        A cheap test on new seeds in the SIMD simulator comes first. If the policy fails it, the result is None.
        """
        best = self.best
        assert best is not None
        costs = self._confirmation_costs()
        in_simd = self._run_on_new_seeds(pool, best.policies)
        in_gymnasium = None
        if in_simd.reaches(target):
            in_gymnasium = self._run_in_environment(pool, best.policies, in_simd)
            costs = [*costs, in_gymnasium.steps]
        self._confirmation = Confirmation(best.generation, target, in_gymnasium, costs)
        return in_gymnasium

    def final_choice(self, pool: Pool, last: PolicySet, generation: int) -> EvaluatedPolicy:
        """The run's best policy. The last one may be better still, so it is evaluated if it has not been."""
        if self.best is not None:
            is_confirmed = self._problem.physics == "simd" and self.has_reached(self._settings.target_return)
            if self._last_generation == generation or is_confirmed:
                return self.best
        return self._better(self.evaluate(pool, last, generation))

    def final_evaluation(self, pool: Pool, chosen: EvaluatedPolicy) -> Evaluation:
        """In the environment itself, and on new seeds: the best policy's own score is partly the luck of its seeds."""
        in_gymnasium = self._gymnasium_evaluation(chosen)
        if in_gymnasium is not None and names_in(in_gymnasium.info) == self._settings.info:
            return in_gymnasium
        in_simd = None
        if self._problem.physics == "simd":
            in_simd = self._run_on_new_seeds(pool, chosen.policies)
        return self._run_in_environment(pool, chosen.policies, in_simd)

    def state(self) -> Tree:
        return {
            "best": None if self.best is None else self.best.stored(),
            "last_generation": self._last_generation,
            "steps": self._steps,
            "info_steps": self._info_steps,
            "confirmation": None if self._confirmation is None else self._confirmation.tree(),
        }

    def load_state(self, tree: Tree) -> None:
        self._last_generation = tree["last_generation"]
        self._steps = tree["steps"]
        self._info_steps = tree.get("info_steps", 0)
        if tree["best"]:
            policies, generation, evaluation = tree["best"]
            self.best = EvaluatedPolicy(PolicySet.from_tree(policies), generation, Evaluation.from_tree(evaluation))
        if tree.get("confirmation"):
            self._confirmation = Confirmation.from_tree(tree["confirmation"])

    def _has_waited(self, latest: Metrics) -> bool:
        generation: int = latest.get("generation", 0)
        episodes_per_generation: int = latest.get("episodes", 0) // max(1, generation)
        skips = episodes_per_generation // _EPISODES_PER_SKIP[self._problem.physics]
        interval = min(1 + skips, _LONGEST_INTERVAL)
        return generation + 1 - self._last_generation >= interval

    def _can_afford(self, latest: Metrics) -> bool:
        """Whether evaluation keeps to its fraction of the steps, even if each episode of the next is a long one."""
        length = self._problem.limit
        if self._problem.has_default_limit:  # that limit says nothing about how long the episodes are
            length = min(length, 2 * latest.get("length_mean", length))
        steps = self._steps + self._settings.eval_episodes * length
        return bool(_TRAINING_STEPS_PER_EVALUATION_STEP * steps <= latest.get("timesteps", 0))

    def _better(self, new: EvaluatedPolicy) -> EvaluatedPolicy:
        """The better of `new` and the best so far. A tie goes to `new`, which has trained for longer."""
        if self.best is None or new.evaluation.sort_key >= self.best.evaluation.sort_key:
            return new
        # A best policy that failed its confirmation was lucky. It must not keep out one that may pass.
        confirmation = self._confirmation_of(self.best)
        if confirmation is None or self.has_reached(confirmation.target):
            return self.best
        return new if new.evaluation.reaches(confirmation.target) else self.best

    def _confirmation_costs(self) -> list[int]:
        return [] if self._confirmation is None else self._confirmation.costs

    def _confirmation_of(self, evaluated: EvaluatedPolicy) -> Confirmation | None:
        last = self._confirmation
        if last is None or last.generation != evaluated.generation:
            return None
        is_outdated = last.gymnasium is not None and last.gymnasium.episodes != self._settings.eval_episodes
        return None if is_outdated else last

    def _gymnasium_evaluation(self, evaluated: EvaluatedPolicy) -> Evaluation | None:
        """None if this policy has not been tested in Gymnasium."""
        confirmation = self._confirmation_of(evaluated)
        return None if confirmation is None else confirmation.gymnasium

    def _run_on_new_seeds(self, pool: Pool, policies: PolicySet) -> Evaluation:
        episodes = max(self._settings.eval_episodes, SIMD_EPISODES)
        return self._run(pool, policies, self._problem.runner, Purpose.FINAL_EVALUATION, episodes)

    def _run_in_environment(self, pool: Pool, policies: PolicySet, in_simd: Evaluation | None) -> Evaluation:
        runner = self._problem.env_info.runner
        evaluation = self._run(pool, policies, runner, Purpose.FINAL_EVALUATION, self._settings.eval_episodes)
        if in_simd is not None:
            warn_of_gap(in_simd, evaluation)
        return evaluation

    def _run(self, pool: Pool, policies: PolicySet, runner: str, purpose: Purpose, episodes: int) -> Evaluation:
        problem = self._problem
        seed = self._settings.seed
        names = self._settings.info
        spec = problem.runner_spec
        evaluation = evaluate(
            pool, spec, runner, policies, episodes, problem.limit, seed, purpose, names, problem.frozen
        )
        if runner != problem.env_info.runner:  # A compiled task reports all of the names, or has no keys.
            return evaluation if evaluation.info_keys else replace(evaluation, info={})
        if evaluation.returns and not self._has_checked_info:
            self._has_checked_info = True
            warn_of_missing(names, evaluation.info_keys, spec.env_factory.name)
        return evaluation
