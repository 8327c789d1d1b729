"""The search loop as `train` runs it: with evaluations, a best policy and the file policy.h5."""

import contextlib
from collections.abc import Callable, Sequence
from typing import ClassVar

from es_engine.cluster import Pool
from es_engine.policies.policy_set import PolicySet
from es_engine.rollouts.evaluation import Evaluation
from es_engine.rollouts.worker import RolloutWorker
from es_engine.search.callbacks import Callback
from es_engine.search.loop import SearchLoop
from es_engine.search.stopping import StopRequests
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree, keys
from es_engine.storage.tags import as_lists, untagged
from es_engine.training.code_edits import CodeEdits
from es_engine.training.config.files import with_added_settings
from es_engine.training.config.resolve import ORIGINS_KEY
from es_engine.training.env_warnings import warn_of_instant_endings, warn_unless_env_repeats
from es_engine.training.evaluator import EvaluatedPolicy, PolicyEvaluator
from es_engine.training.preparation import Prepared
from es_engine.training.run import PolicyRunState, Run
from es_engine.training.stops import stop_reached
from es_engine.training.tensorboard import TensorBoardLog
from es_engine.training.trainer import PolicyTrainer
from es_engine.training.versions import library_versions, warn_of_other_versions


def run_prepared(
    prepared: Prepared,
    pool: Pool,
    stop_requests: StopRequests,
    callbacks: Sequence[Callback],
    report: Callable[[str], None] | None = None,
) -> Run:
    """Train to the end or to a stop request. `report` shows the user a line of news."""
    search = PolicySearch(prepared, pool, stop_requests, callbacks, report)
    search.run()
    return search.result()


class PolicySearch(SearchLoop):
    """Trains policies until one of the settings' stops is reached."""

    totals = ("timesteps", "episodes")
    rate_key = "steps_per_second"
    without_evaluation: ClassVar[Metrics] = {"eval_return": None}
    _trainer: PolicyTrainer
    _state: PolicyRunState
    _run: Run

    def __init__(
        self,
        prepared: Prepared,
        pool: Pool,
        stop_requests: StopRequests,
        callbacks: Sequence[Callback],
        report: Callable[[str], None] | None = None,
    ) -> None:
        self._prepared = prepared
        self._settings = prepared.settings
        self._folder = prepared.folder
        self._problem = prepared.problem
        self._report = report
        self._evaluator = PolicyEvaluator(prepared.problem, prepared.settings)
        self._is_evaluation_due = False
        self._rewind: Callable[[], None] | None = None  # takes the trainer back to the start of this generation

        checkpoint = prepared.checkpoint
        self._edits = CodeEdits(prepared)
        latest = {} if checkpoint is None else self._resume(checkpoint)
        state = PolicyRunState(generation=latest.get("generation", 0), latest=latest, best=self._best_policies())
        self._first_generation = state.generation
        self._latest_policies = _LatestPolicies(prepared.trainer)
        if self._settings.tensorboard:
            callbacks = [TensorBoardLog(self._folder.path), *callbacks]
        super().__init__(
            prepared.trainer,
            state,
            Run(self._folder.name, untagged(self._settings.tree()), self._latest_policies, state),
            pool=pool,
            stop_requests=stop_requests,
            store=self._folder,
            checkpoint_every=self._settings.checkpoint_every,
            callbacks=callbacks,
        )
        if checkpoint is not None and self._has_these_settings(checkpoint):
            self._saved_generation = state.generation

    def result(self) -> Run:
        """Call after `run`."""
        self._latest_policies.freeze()
        return self._run

    def _resume(self, checkpoint: Tree) -> Metrics:
        """Return the last line of metrics."""
        latest: Metrics = checkpoint["latest"]
        self._evaluator.load_state(checkpoint[keys.EVALUATOR])
        warn_of_other_versions(checkpoint["versions"])
        return latest

    # The steps of the loop, in their order.

    def _start(self, stack: contextlib.ExitStack) -> None:
        self._pool.install(RolloutWorker(self._problem.runner_spec))
        super()._start(stack)

    def _before_search(self) -> None:
        if self._state.generation == 0 and self._finish_reason() is None:
            with self._stop_requests.interruptible:
                warn_unless_env_repeats(self._pool, self._problem, self._settings.seed)
        if self._evaluator.is_best_outdated:
            with self._stop_requests.interruptible:
                self._evaluator.evaluate_best_again(self._pool)
        self._confirm_target()

    def _finish_reason(self) -> str | None:
        return stop_reached(self._settings, self._state.latest, self._evaluator)

    def _before_generation(self) -> None:
        if self._is_of_other_code():
            self._adopt_changed_code()
        self._is_evaluation_due = self._evaluator.is_due(self._state.latest)
        self._rewind = self._trainer.mark() if self._is_evaluation_due else None

    def _evaluate(self) -> Metrics | None:
        if not self._is_evaluation_due:
            return None
        evaluated = self._evaluate_or_rewind()
        self._evaluator.record(evaluated)
        self._state.best = self._best_policies()
        return evaluated.metrics()

    def _line_of_metrics(self, metrics: Metrics, evaluation: Metrics | None) -> Metrics:
        if self._edits.names and self._state.generation == self._first_generation + 1:
            metrics["code_changed"] = ", ".join(self._edits.names)
        return super()._line_of_metrics(metrics, evaluation)

    def _after_generation(self) -> None:
        if self._state.generation == 1:
            warn_of_instant_endings(self._problem, self._state.latest)
        if self._pool.size > 1:
            self._edits.check_replaced_workers(self._pool.usage().ranks_replaced)
        self._confirm_target()

    def _after_search(self) -> None:
        saved = self._folder.load_policy() or {}
        generation = self._state.generation
        if self._is_of_other_code():
            self._evaluate_with_changed_code(saved)
        elif saved.get(keys.FINAL_GENERATION) == generation and self._has_these_settings(saved):
            self._state.best = PolicySet.from_tree(saved[keys.POLICIES])
            self._state.final_evaluation = Evaluation.from_tree(saved[keys.FINAL_EVALUATION])
        elif self._evaluator.enabled:
            self._make_final_evaluation()
        elif saved.get("generation") != generation:
            self._save_policy()

    def _write_checkpoint(self) -> None:
        if self._state.generation > self._first_generation:
            self._edits.record()
        checkpoint = self._header(self._trainer.policies, self._state.generation)
        checkpoint["problem"] = self._problem.tree()
        checkpoint["trainer"] = self._trainer.state()
        checkpoint[keys.EVALUATOR] = self._evaluator.state()
        checkpoint["latest"] = self._state.latest
        checkpoint[keys.RAW_OPTIONS] = self._prepared.raw_options
        checkpoint[ORIGINS_KEY] = self._prepared.origin_texts()
        self._folder.save_checkpoint(checkpoint)
        self._save_policy()
        self._trainer.save_files(self._folder.path)

    def _config_text(self) -> str:
        return self._prepared.config_text()

    # Edited code.

    def _is_of_other_code(self) -> bool:
        """Whether the user's code has changed since the checkpoint, and no generation has run on it yet."""
        return bool(self._edits.names) and self._state.generation == self._first_generation

    def _adopt_changed_code(self) -> None:
        self._edits.set_aside_and_warn(self._first_generation)
        self._evaluator.forget_confirmation()
        if self._best_policies() is not None:
            with self._stop_requests.interruptible:
                self._evaluator.evaluate_best_again(self._pool)

    def _evaluate_with_changed_code(self, saved: Tree) -> None:
        """The result is not saved, because the run's files describe the code that trained it."""
        self._edits.warn_of_finished_run()
        if not self._evaluator.enabled:
            return
        if saved.get(keys.FINAL_GENERATION) == self._state.generation:
            self._state.best = PolicySet.from_tree(saved[keys.POLICIES])
        policies = self._state.best or self._trainer.policies
        self._evaluator.forget_confirmation()
        with self._stop_requests.interruptible:
            chosen = self._evaluator.evaluate(self._pool, policies, self._state.generation)
            self._state.final_evaluation = self._evaluator.final_evaluation(self._pool, chosen)

    # Evaluation.

    def _evaluate_or_rewind(self) -> EvaluatedPolicy:
        """A generation is finished only with its evaluation, so an evaluation that is cut short undoes the update."""
        policies = self._trainer.policies
        if self._rewind is None:  # then a stop must wait for the evaluation
            return self._evaluate_centre(policies)
        try:
            with self._stop_requests.interruptible:
                return self._evaluate_centre(policies)
        except BaseException:
            self._rewind()
            self._can_save = True
            raise

    def _evaluate_centre(self, policies: PolicySet) -> EvaluatedPolicy:
        evaluated = self._evaluator.evaluate(self._pool, policies, self._state.generation + 1)
        return self._evaluator.with_info(self._pool, evaluated, self._state.latest.get("timesteps", 0))

    def _confirm_target(self) -> None:
        """A target that was reached in the SIMD simulator counts only once it is reached in Gymnasium too."""
        target = self._settings.target_return
        timesteps = self._state.latest.get("timesteps", 0)
        if target is None or not self._evaluator.needs_confirmation(target, timesteps):
            return
        self._saved_generation = None
        with self._stop_requests.interruptible:
            in_gymnasium = self._evaluator.confirm(self._pool, target)
        if self._report is not None and in_gymnasium is not None and not in_gymnasium.reaches(target):
            self._report(f"The target was reached in the SIMD simulator, but not yet in Gymnasium: {in_gymnasium}")

    def _make_final_evaluation(self) -> None:
        """Its result goes into policy.h5 and not into the checkpoint, so it cannot change a run that is extended."""
        generation = self._state.generation
        with self._stop_requests.interruptible:
            best = self._evaluator.final_choice(self._pool, self._trainer.policies, generation)
            evaluation = self._evaluator.final_evaluation(self._pool, best)
        self._state.best = best.policies
        self._state.final_evaluation = evaluation
        final = {keys.FINAL_EVALUATION: evaluation.tree(), keys.FINAL_GENERATION: generation}
        self._folder.save_policy(self._header(best.policies, best.generation) | final)

    def _best_policies(self) -> PolicySet | None:
        best = self._evaluator.best
        return best.policies if best is not None and self._evaluator.enabled else None

    # Files.

    def _save_policy(self) -> None:
        best = self._evaluator.best
        if best is not None and self._evaluator.enabled:
            self._folder.save_policy(self._header(best.policies, best.generation))
        else:
            self._folder.save_policy(self._header(self._trainer.policies, self._state.generation))

    def _header(self, policies: PolicySet, generation: int) -> Tree:
        """The entries that a policy file and a checkpoint both have."""
        return self._edits.entries() | {
            keys.POLICIES: policies.tree(),
            "generation": generation,
            "settings": self._settings.tree(),
            "folders": self._problem.runner_spec.env_factory.folders,
            "versions": library_versions(),
        }

    def _has_these_settings(self, file: Tree) -> bool:
        return bool(as_lists(self._settings.tree()) == as_lists(with_added_settings(file["settings"])))


class _LatestPolicies:
    """Gives a `Run` the trainer's policies."""

    def __init__(self, trainer: PolicyTrainer) -> None:
        self._source: PolicyTrainer | PolicySet = trainer

    def __call__(self) -> PolicySet:
        return self._source if isinstance(self._source, PolicySet) else self._source.policies

    def freeze(self) -> None:
        """Let go of the trainer, so that the finished run is small and can be sent to the other ranks."""
        self._source = self()
