"""What a run says when it has stopped improving, or has ended too soon."""

from collections.abc import Mapping
from typing import Any

import gymnasium

from es_engine.quantities import counted
from es_engine.training.algorithms import is_learner
from es_engine.training.config.schema import Settings
from es_engine.training.run import Run
from es_engine.training.stops import TARGET_REASON
from es_engine.training.trend import ReturnHistory, Trend

_FEW_GENERATIONS = 20
_FIRST_CHECK = 200  # the generation; the later checks come after twice as many each


class Adviser:
    """Follows a run's returns, and names the next thing to try."""

    def __init__(self, settings: Settings, user_chose_algorithm: bool) -> None:
        self._settings = settings
        self._user_chose_algorithm = user_chose_algorithm
        self._restarts = 0
        self._history = ReturnHistory()
        self._next_check = _FIRST_CHECK
        self._has_reported_stall = False

    def after_generation(self, run: Run, eval_return: float | None) -> str | None:
        """A run is told only once that it has stalled. `eval_return` is its latest."""
        self._record(run.latest)
        if self._has_reported_stall or run.generation < self._next_check:
            return None
        self._next_check = 2 * run.generation
        if self._settings.restart.patience or self._is_solved(eval_return) or self._history.trend() != Trend.STALLED:
            return None
        self._has_reported_stall = True
        return self._stall_text(run)

    def at_end(self, run: Run) -> str | None:
        """For a run that has finished."""
        if self._is_solved(run.eval_return) or str(run.reason).startswith(TARGET_REASON):
            return None
        if run.generation < _FEW_GENERATIONS:
            generations = counted(run.generation, "generation")
            return f"With only {generations}, the search has hardly begun. {self._more(run, 10)}"
        trend = self._history.trend()
        if trend == Trend.RISING:
            return f"The return was still rising, so the search has not converged. {self._more(run, 2)}"
        if trend == Trend.STALLED:
            return self._stall_text(run)
        return None

    def _record(self, latest: Mapping[str, Any]) -> None:
        if latest.get("restarts", 0) != self._restarts:
            self._restarts = latest["restarts"]
            self._history = ReturnHistory()
        # If the training episodes grow longer, their returns change even though the policy does not.
        metric = "eval_return" if self._settings.rollout.first_max_steps else "return_mean"
        if latest[metric] is not None:
            self._history.add(latest["timesteps"], latest[metric])

    def _is_solved(self, mean_return: float | None) -> bool:
        """By the run's target, or else by the return that Gymnasium counts as solved."""
        enough = self._settings.target_return
        spec = gymnasium.registry.get(self._settings.env)
        if enough is None and spec is not None:
            enough = spec.reward_threshold
        return enough is not None and mean_return is not None and mean_return >= enough

    def _more(self, run: Run, factor: int) -> str:
        if run.generation == self._settings.generations:
            return f"To go on, give the same command with --generations {factor * run.generation}"
        steps = f"{factor * run.latest['timesteps']:.1e}".replace("e+0", "e").replace("e+", "e")
        return f"To go on, give the same command with --timesteps {steps}"

    def _stall_text(self, run: Run) -> str:
        settings = self._settings
        remedies = [f"--seed {settings.seed + 1}"]
        if not is_learner(settings.algorithm):
            remedies.append(f"--population {2 * run.latest['population']}")
        # Without --algorithm, another policy would bring another algorithm too.
        if self._user_chose_algorithm and settings.policy == "linear" and not settings.warm_start:
            remedies.append("--policy mlp:32,32")
        return (
            "The return has stopped improving: it gained nothing clear in the second half of the steps. "
            f"If the task allows more, try a new run with {' or '.join(remedies)}, or let es-tune search for settings."
        )
