"""The interface through which all episodes run, and the part of it that Python environments share."""

import contextlib
import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from es_engine.errors import UsageError
from es_engine.policies.architecture import Architecture
from es_engine.rollouts.envs.factory import EnvFactory, close
from es_engine.rollouts.envs.old_gym import old_style
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.settings import RolloutSettings
from es_native.episodes import FAILURE
from es_native.failure import Failure

Weights = NDArray[np.float32]


@dataclass(frozen=True)
class RunnerSpec:
    """What a runner is built from, on any rank."""

    env_factory: EnvFactory
    architectures: Mapping[str, Architecture]
    settings: RolloutSettings
    slots: int = 1  # of a vector environment. Episodes go to it in fixed blocks of this many


class Runner(ABC):
    """Turns weights and seeds into outcomes. No episode's outcome may depend on the others in the call."""

    name: ClassVar[str]
    width = 1  # episodes that it keeps in flight
    can_hang = True  # so that `rollout.timeout` applies
    chunk_bytes = 600_000  # of weights in one call, which then stay in the second-level cache

    def __init__(self, runner_spec: RunnerSpec) -> None:
        self.runner_spec = runner_spec
        self.env = runner_spec.env_factory.make()
        self._midway = False  # an episode was left by an error or an interruption, so `env` may be in any state

    @classmethod  # noqa: B027
    def check(cls, runner_spec: RunnerSpec) -> None:
        """Refuse the settings that this runner cannot honour."""

    @classmethod
    def block(cls, runner_spec: RunnerSpec) -> int:
        """The episodes that always go to a rank together."""
        return runner_spec.slots

    @classmethod
    def grain(cls, blocks: int, ranks: int) -> int:
        """A rank is given a multiple of this many blocks at a time."""
        return 1

    @abstractmethod
    def run(self, weights: Weights, episodes: NDArray[np.int64], options: EpisodeOptions) -> EpisodeResults:
        """Each row of `episodes` is a row of `weights`, a reset seed, and a key for the action noise."""

    def close(self) -> None:
        close(self.env)

    def attempt(self, play: Callable[..., Any], *arguments: Any) -> Any:
        """Call `play` on a sound environment, within `rollout.timeout`."""
        if self._midway:
            self.close()
            self.env = self.runner_spec.env_factory.make()
        self._midway, seconds = True, self.runner_spec.settings.timeout
        with time_limit(seconds) if seconds else _UNLIMITED:
            result = play(*arguments)
        self._midway = False
        return result

    def tolerate(self, error: Exception, seed: object) -> None:
        """Raise the error, unless `rollout.on_error` says to go on."""
        if isinstance(error, UsageError):
            raise error
        if "(expected 5, got 4)" in str(error):
            raise old_style(self.runner_spec.env_factory.name) from error
        if self.runner_spec.settings.on_error == "stop":
            error.add_note(f"in the episode with seed {seed}")
            raise error

    @staticmethod
    def record_failure(error: Exception, results: EpisodeResults, row: int) -> None:
        results.scores[row] = 0.0
        results.scores[row, FAILURE] = Failure.TIMEOUT if isinstance(error, Overtime) else Failure.EXCEPTION
        results.detail = results.detail or f"{type(error).__name__}: {error}"


class _Overrun(BaseException):  # not an Exception, which an environment might swallow
    pass


class SerialRunner(Runner):
    """Runs one episode at a time, within `rollout.timeout` and under `rollout.on_error`."""

    def run(self, weights: Weights, episodes: NDArray[np.int64], options: EpisodeOptions) -> EpisodeResults:
        results = EpisodeResults.blank(len(episodes), options)
        settings = self.runner_spec.settings
        behaviours = {}
        describe = (
            self.runner_spec.env_factory.find(settings.behaviour) if options.behaviours and settings.behaviour else None
        )
        for episode, (row, seed, noise_key) in enumerate(episodes.tolist()):
            try:
                last = self.attempt(self.episode, weights[row], seed, noise_key, options, results, episode)
                if describe and not results.scores[episode, FAILURE]:
                    behaviours[episode] = np.array(self.attempt(describe, self.env, last), np.float64).ravel()
            except Exception as error:
                self.tolerate(error, seed)
                self.record_failure(error, results, episode)
        if describe:
            results.behaviours = np.zeros((len(episodes), max(map(len, behaviours.values()), default=0)))
            for episode, behaviour in behaviours.items():
                results.behaviours[episode] = behaviour
        return results

    @abstractmethod
    def episode(
        self, weights: Weights, seed: int, noise_key: int, options: EpisodeOptions, results: EpisodeResults, row: int
    ) -> Any:
        """Run an episode on `self.env`, fill that row of `results`, and return the last observation."""


class Overtime(TimeoutError):
    """An episode took longer than `rollout.timeout`."""


_UNLIMITED = contextlib.nullcontext()


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise `Overtime` in the block after so many seconds. Code that is stuck inside C sees it only on its return."""
    if threading.current_thread() is not threading.main_thread():
        raise UsageError("rollout.timeout works only on the main thread")

    def overrun(*_: Any) -> None:
        raise _Overrun

    previous = signal.signal(signal.SIGALRM, overrun)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _Overrun as error:
        message = f"the episode ran longer than rollout.timeout, {seconds:g} s"
        raise Overtime(message).with_traceback(error.__traceback__) from None
    finally:
        signal.signal(signal.SIGALRM, previous)
