"""The one run loop: stops, evaluation, metrics, callbacks and checkpoints around any trainer."""

import contextlib
import dataclasses
import time
import warnings
from collections.abc import Sequence

from es_engine.cluster import Pool, Usage
from es_engine.errors import EngineError
from es_engine.policies.policy_set import PolicySet
from es_engine.quantities import counted
from es_engine.rollouts.evaluation import Evaluation
from es_engine.rollouts.worker import RolloutWorker
from es_engine.search.callbacks import Callback
from es_engine.search.folder import STOP_FILE
from es_engine.search.metrics import MetricsLog, WriteError
from es_engine.search.stopping import StopRequested, StopRequests
from es_engine.search.tensorboard import TensorBoardLog
from es_engine.search.trainer import Metrics
from es_engine.storage import Tree
from es_engine.training.config.files import upgraded
from es_engine.training.config.schema import STOPS, Settings
from es_engine.training.evaluator import EvaluatedPolicy, PolicyEvaluator
from es_engine.training.preparation import Prepared, library_versions
from es_engine.training.run import Run


class Loop:
    def __init__(
        self, prepared: Prepared, pool: Pool, stop_requests: StopRequests, callbacks: Sequence[Callback]
    ) -> None:
        self._settings, self._folder, self._trainer = prepared.settings, prepared.folder, prepared.trainer
        self._problem, self._pool, self._interruption = prepared.problem, pool, stop_requests
        self._prepared = prepared
        self._asked = prepared.asked
        self._judge = PolicyEvaluator(self._problem, self._settings)
        self._log = MetricsLog(self._folder.path)
        board = [TensorBoardLog(self._folder.path)] if self._settings.tensorboard else []
        self._callbacks = [self._log, *board, *callbacks]
        self._run = Run(self._folder.name, self._settings.tree(), lambda: self._trainer.policies)
        self._saved: int | None = None  # the generation of the checkpoint, if it has these settings
        self._most_lost = 0
        self._sound = True  # the trainer is at the end of the last logged generation
        if (checkpoint := prepared.checkpoint) is not None:
            self._judge.load_state(checkpoint["judge"])
            self._run._latest, self._run._best = checkpoint["latest"], self._best_team()
            self._drop_passed_stops(checkpoint["settings"])
            self._saved = self._run.generation if self._has_settings(checkpoint) else None
            _compare_versions(checkpoint["versions"])
        self._time_before = self._run.latest.get("wall_time", 0.0)
        self._last_save = time.monotonic()

    def run(self) -> Run:
        run = self._run
        with self._folder.locked(), contextlib.ExitStack() as stack:
            stack.callback(self._log.close)
            self._folder.save_config(self._prepared.config_text(self._settings))
            self._interruption.watch(self._folder.path / STOP_FILE)
            self._pool.install(RolloutWorker(self._problem.runner_spec))
            self._trainer.start(self._pool)
            stack.callback(self._trainer.close, self._pool)
            stack.callback(self._tell, "on_end")
            try:
                self._tell("on_start")
                self._train()
            except StopRequested:
                run.reason = f"stopped by {self._interruption.reason}"
                self._save()
            except (Exception, SystemExit) as error:
                run.reason = "failed"
                if self._sound and run.generation and not isinstance(error, WriteError):
                    with contextlib.suppress(EngineError):  # the first error is the one to report
                        self._save()
                raise
            self._interruption.acknowledge()
        run._current = self._trainer.policies
        return run

    def _train(self) -> None:
        run = self._run
        if old := self._judge.outdated():
            with self._interruption.allowed():
                self._judge.best = self._judge.verdict(self._pool, old.policies, old.generation)
        self._confirm_target()
        while (reached := self._stop_reached(self._settings)) is None and not run._stopping:
            self._generation()
            self._confirm_target()
            if run.generation == 1 or time.monotonic() - self._last_save >= self._settings.checkpoint_every:
                self._save()
        self._save()
        self._close()
        run.finished, run.reason = reached is not None, reached or "stopped by a callback"

    def _confirm_target(self) -> None:
        target = self._settings.target_return
        if target is not None and self._judge.needs_confirmation(target, self._run.latest.get("timesteps", 0)):
            self._saved = None
            with self._interruption.allowed():
                found = self._judge.confirm(self._pool, target)
            if found and not found.reaches(target):
                self._run._short_of_target = found

    def _drop_passed_stops(self, stored: Tree) -> None:
        """New stops that the run has passed already would make its config.toml repeat a shorter run."""
        settings, run = self._settings, self._run
        stops: Tree = {key: stored.get(key) for key in STOPS}
        counts = dataclasses.replace(settings, target_return=None)  # the best policy may yet be measured again
        if stops == {key: getattr(settings, key) for key in STOPS} or not self._stop_reached(counts):
            return
        if settings.eval_episodes != stored["eval_episodes"] or not self._judge.enabled:
            stops["target_return"] = None
        if not self._stop_reached(dataclasses.replace(settings, **stops)):
            stops = dict.fromkeys(STOPS) | {"generations": run.generation}
        self._settings = dataclasses.replace(settings, **stops)
        run.settings = self._settings.tree()

    def _stop_reached(self, settings: Settings) -> str | None:
        latest = self._run.latest
        if self._judge.has_reached(settings.target_return):
            return f"reached the target return of {settings.target_return:g}"
        if settings.generations is not None and latest.get("generation", 0) >= settings.generations:
            return f"reached {counted(settings.generations, 'generation')}"
        if settings.timesteps is not None and latest.get("timesteps", 0) >= settings.timesteps:
            return f"reached {counted(settings.timesteps, 'step')}"
        return None

    def _generation(self) -> None:
        run, pool, trainer = self._run, self._pool, self._trainer
        began, usage = time.perf_counter(), pool.usage()
        due = self._judge.is_due(run._latest)
        rewind = trainer.mark() if due else None
        with self._interruption.allowed():
            collected = trainer.collect(pool)
        self._sound = False
        metrics = trainer.update(pool, collected)
        timings = _timings(metrics["timesteps"], time.perf_counter() - began, usage, pool.usage(), pool.size)
        verdict = None
        if due:
            try:
                with self._interruption.allowed() if rewind else contextlib.nullcontext():
                    verdict = self._judge.verdict(pool, trainer.policies, run.generation + 1)
            except BaseException:
                if rewind:  # a generation is finished only with its evaluation
                    rewind()
                    self._sound = True
                raise
            self._judge.record(verdict)
        run._latest, run._best, self._sound = self._line(metrics, verdict) | timings, self._best_team(), True
        self._folder.check_lock()
        self._warn_of_lost_ranks()
        self._tell("on_generation")
        if verdict:
            self._tell("on_evaluation")

    def _warn_of_lost_ranks(self) -> None:
        if (lost := self._pool.usage().ranks_lost) > self._most_lost:
            self._most_lost = lost
            message = f"{lost} of {self._pool.size} ranks died or fell silent; the others take over their work"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _line(self, metrics: Metrics, verdict: EvaluatedPolicy | None) -> Metrics:
        latest = self._run.latest
        line: Metrics = {"generation": self._run.generation + 1}
        line |= {total: latest.get(total, 0) + metrics.pop(total) for total in ("timesteps", "episodes")}
        line["wall_time"] = round(self._time_before + time.monotonic() - self._interruption.began, 4)
        line["eval_return"] = verdict.evaluation.mean if verdict else None
        if verdict:
            line["eval_failed_episodes"] = verdict.evaluation.failed
            line |= {f"eval_return/{name}": mean for name, mean in verdict.evaluation.by_policy.items()}
        return line | metrics

    def _close(self) -> None:
        """Give the last centre its chance, and measure the winner. A run that is extended forgets both."""
        run, judge = self._run, self._judge
        saved = self._folder.load_policy() or {}
        if saved.get("closed_at") == run.generation and self._has_settings(saved):
            run._best, run.closing = PolicySet.from_tree(saved["team"]), Evaluation(**saved["closing"])
        elif judge.enabled:
            with self._interruption.allowed():
                best = judge.best
                is_confirmed = self._problem.physics == "simd" and judge.has_reached(self._settings.target_return)
                if best is None or (judge.last_generation != run.generation and not is_confirmed):
                    best = judge.better(judge.verdict(self._pool, self._trainer.policies, run.generation))
                run._best, run.closing = best.policies, judge.closing(self._pool, best)
            closing = {"closing": run.closing.tree(), "closed_at": run.generation}
            self._folder.save_policy(self._header(best.policies, best.generation) | closing)
        elif saved.get("generation") != run.generation:
            self._save_policy()

    def _save(self) -> None:
        run = self._run
        if self._saved == run.generation:
            return
        self._log.sync()
        parts = {"problem": self._problem.tree(), "trainer": self._trainer.state(), "judge": self._judge.state()}
        parts |= {"latest": run._latest, "asked": self._asked}
        self._folder.save_checkpoint(self._header(self._trainer.policies, run.generation) | parts)
        self._save_policy()
        self._saved, self._last_save = run.generation, time.monotonic()
        self._tell("on_checkpoint")

    def _save_policy(self) -> None:
        best = self._judge.best if self._judge.enabled else None
        policies, generation = (
            (best.policies, best.generation) if best else (self._trainer.policies, self._run.generation)
        )
        self._folder.save_policy(self._header(policies, generation))

    def _header(self, policies: PolicySet, generation: int) -> Tree:
        """What a policy file and a checkpoint both begin with."""
        origin = {"settings": self._settings.tree(), "folders": self._problem.runner_spec.env_factory.folders}
        return {"team": policies.tree(), "generation": generation, **origin, "versions": library_versions()}

    def _has_settings(self, file: Tree) -> bool:
        return bool(_as_stored(self._settings.tree()) == upgraded(file)["settings"])

    def _best_team(self) -> PolicySet | None:
        return self._judge.best.policies if self._judge.best and self._judge.enabled else None

    def _tell(self, event: str) -> None:
        for callback in self._callbacks:
            getattr(callback, event)(self._run)


def _as_stored(node: object) -> object:
    if isinstance(node, dict):
        return {key: _as_stored(value) for key, value in node.items()}
    return [_as_stored(each) for each in node] if isinstance(node, list | tuple) else node


def _timings(steps: int, seconds: float, before: Usage, after: Usage, ranks: int) -> Metrics:
    busy = (after.busy_seconds - before.busy_seconds) / (seconds * max(1, ranks - after.ranks_lost))
    return {
        "steps_per_second": round(steps / seconds, 1),
        "idle_share": round(max(0.0, 1 - busy), 4),
        "serial_time": round(max(0.0, seconds - (after.map_seconds - before.map_seconds)), 6),
    }


def _compare_versions(stored: dict[str, str]) -> None:
    now = library_versions()
    if changes := [f"{name} {old} is now {now[name]}" for name, old in stored.items() if now.get(name, old) != old]:
        message = f"{', '.join(changes)}: the run goes on, but may not repeat to the bit"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def run_prepared(prepared: Prepared, pool: Pool, stop_requests: StopRequests, callbacks: Sequence[Callback]) -> Run:
    return Loop(prepared, pool, stop_requests, callbacks).run()
