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
from es_engine.rollouts.environments import Source, close
from es_engine.rollouts.old_gym import old_style
from es_engine.rollouts.outcomes import Conditions, Outcomes
from es_engine.rollouts.settings import RolloutSettings
from es_native.episodes import FAILURE
from es_native.lanes import Failure

Weights = NDArray[np.float32]


@dataclass(frozen=True)
class Setup:
    """What a runner is built from, on any rank."""

    source: Source
    architectures: Mapping[str, Architecture]
    settings: RolloutSettings
    slots: int = 1  # of a vector environment. Episodes go to it in fixed blocks of this many


class Runner(ABC):
    """Turns weights and seeds into outcomes. No episode's outcome may depend on the others in the call."""

    name: ClassVar[str]
    width = 1  # episodes that it keeps in flight
    can_hang = True  # so that `rollout.timeout` applies
    chunk_bytes = 600_000  # of weights in one call, which then stay in the second-level cache

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.env = setup.source.make()
        self._midway = False  # an episode was left by an error or an interruption, so `env` may be in any state

    @classmethod  # noqa: B027
    def check(cls, setup: Setup) -> None:
        """Refuse the settings that this runner cannot honour."""

    @classmethod
    def block(cls, setup: Setup) -> int:
        """The episodes that always go to a rank together."""
        return setup.slots

    @classmethod
    def grain(cls, blocks: int, ranks: int) -> int:
        """A rank is given a multiple of this many blocks at a time."""
        return 1

    @abstractmethod
    def run(self, weights: Weights, episodes: NDArray[np.int64], conditions: Conditions) -> Outcomes:
        """Each row of `episodes` is a row of `weights`, a reset seed, and a key for the action noise."""

    def close(self) -> None:
        close(self.env)

    def attempt(self, play: Callable[..., Any], *arguments: Any) -> Any:
        """Call `play` on a sound environment, within `rollout.timeout`."""
        if self._midway:
            self.close()
            self.env = self.setup.source.make()
        self._midway, seconds = True, self.setup.settings.timeout
        with time_limit(seconds) if seconds else _UNLIMITED:
            result = play(*arguments)
        self._midway = False
        return result

    def tolerate(self, error: Exception, seed: object) -> None:
        """Raise the error, unless `rollout.on_error` says to go on."""
        if isinstance(error, UsageError):
            raise error
        if "(expected 5, got 4)" in str(error):
            raise old_style(self.setup.source.name) from error
        if self.setup.settings.on_error == "stop":
            error.add_note(f"in the episode with seed {seed}")
            raise error

    @staticmethod
    def record_failure(error: Exception, outcomes: Outcomes, row: int) -> None:
        outcomes.scores[row] = 0.0
        outcomes.scores[row, FAILURE] = Failure.TIMEOUT if isinstance(error, Overtime) else Failure.EXCEPTION
        outcomes.detail = outcomes.detail or f"{type(error).__name__}: {error}"


class _Overrun(BaseException):  # not an Exception, which an environment might swallow
    pass


class SerialRunner(Runner):
    """Runs one episode at a time, within `rollout.timeout` and under `rollout.on_error`."""

    def run(self, weights: Weights, episodes: NDArray[np.int64], conditions: Conditions) -> Outcomes:
        outcomes = Outcomes.blank(len(episodes), conditions)
        settings = self.setup.settings
        behaviours = {}
        describe = self.setup.source.find(settings.behaviour) if conditions.behaviours and settings.behaviour else None
        for episode, (row, seed, noise_key) in enumerate(episodes.tolist()):
            try:
                last = self.attempt(self.episode, weights[row], seed, noise_key, conditions, outcomes, episode)
                if describe and not outcomes.scores[episode, FAILURE]:
                    behaviours[episode] = np.array(self.attempt(describe, self.env, last), np.float64).ravel()
            except Exception as error:
                self.tolerate(error, seed)
                self.record_failure(error, outcomes, episode)
        if describe:
            outcomes.behaviours = np.zeros((len(episodes), max(map(len, behaviours.values()), default=0)))
            for episode, behaviour in behaviours.items():
                outcomes.behaviours[episode] = behaviour
        return outcomes

    @abstractmethod
    def episode(
        self, weights: Weights, seed: int, noise_key: int, conditions: Conditions, outcomes: Outcomes, row: int
    ) -> Any:
        """Run an episode on `self.env`, fill that row of `outcomes`, and return the last observation."""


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
