"""The interface through which all episodes run, and the handling of an environment's errors."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from es_engine.errors import UsageError
from es_engine.policies.architecture import Architecture
from es_engine.rollouts.envs.factory import EnvFactory
from es_engine.rollouts.envs.interface import episode_subject, has_old_interface
from es_engine.rollouts.envs.old_gym import old_interface_error
from es_engine.rollouts.envs.step_checks import unpacking_error
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.settings import RolloutSettings
from es_engine.search.time_limit import TimeLimitError, time_limit
from es_engine.user_code import call_user_code
from es_native.episodes import NOISE_KEY, ROW, SEED
from es_native.failure import Failure

T = TypeVar("T")
Weights = NDArray[np.float32]
EpisodeTable = NDArray[np.int64]  # See `episode_table`.

_NO_TIME_LIMIT = contextlib.nullcontext()  # It costs a short episode less than an unused `time_limit` does.


def episode_table(rows: ArrayLike, seeds: NDArray[np.int64], noise_keys: ArrayLike = 0) -> EpisodeTable:
    """A table with a row for each episode: its row in the matrix of weights, its reset seed and its noise key."""
    table = np.empty((len(seeds), 3), np.int64)
    table[:, ROW] = rows
    table[:, SEED] = seeds
    table[:, NOISE_KEY] = noise_keys
    return table


def failure_of(error: Exception) -> Failure:
    """The kind of failure of an episode that this error ended."""
    return Failure.TIMEOUT if isinstance(error, TimeLimitError) else Failure.EXCEPTION


@dataclass(frozen=True)
class RunnerSpec:
    """All that a worker needs to build a runner."""

    env_factory: EnvFactory
    architectures: Mapping[str, Architecture]  # by the name of the policy
    settings: RolloutSettings
    slots: int = 1  # A vector environment gets its episodes in fixed blocks of this many.

    @property
    def weight_count(self) -> int:
        """The length of a candidate: the weights of all policies together."""
        return sum(architecture.network.size for architecture in self.architectures.values())


class EndEpisode(BaseException):
    """Ends the episodes between two steps. It is no `Exception`, which would count as an error of the environment."""


class EnvOwner:
    """The base of every runner. It uses the shared environment, and applies `rollout.timeout` and `on_error`."""

    def __init__(self, runner_spec: RunnerSpec) -> None:
        self.runner_spec = runner_spec
        self._has_checked_interface = False
        self._use_env(runner_spec.env_factory.shared_env())

    def close(self) -> None:
        self.runner_spec.env_factory.shared.close()

    def attempt(self, seed: object, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function that uses `self.env` for the episode with that seed, within `rollout.timeout`.

        If the last attempt did not return, the environment is replaced first. So a fault cannot reach later episodes.
        """
        env_factory = self.runner_spec.env_factory
        env = env_factory.shared_env()
        if env is not self.env:
            self._use_env(env)
        env_factory.shared.needs_replacing = True
        subject = episode_subject(seed)
        seconds = self.runner_spec.settings.timeout
        with time_limit(seconds, "the episode", "rollout.timeout") if seconds else _NO_TIME_LIMIT:
            try:
                result = call_user_code(subject, function, *arguments)
            except (TypeError, ValueError) as error:
                self._check_interface(error)
                raise
            except EndEpisode:
                env_factory.shared.needs_replacing = False
                raise
        env_factory.shared.needs_replacing = False
        return result

    def raise_unless_tolerated(self, error: Exception, seed: object) -> None:
        """Raise an episode's error, unless `rollout.on_error` says to go on. A `UsageError` is always raised."""
        if isinstance(error, UsageError):
            raise error
        if self.runner_spec.settings.on_error == "stop":
            error.add_note(f"in the episode with seed {seed}")
            raise error

    def fail_episode(self, error: Exception, seed: object, results: EpisodeResults, row: int) -> None:
        """Raise an episode's error, or record it as a failure if `rollout.on_error` says so."""
        self.raise_unless_tolerated(error, seed)
        results.record_error(row, failure_of(error), error)

    def _use_env(self, env: Any) -> None:
        self.env = env

    def _check_interface(self, error: Exception) -> None:
        """A result of the wrong length shows as a `TypeError` or a `ValueError`, often from inside a wrapper.

        The check for the old Gym interface steps the environment, so it waits for the first such error, when the
        episode is lost anyway.
        """
        if isinstance(error, UsageError):
            return
        if not self._has_checked_interface and call_user_code(episode_subject(0), has_old_interface, self.env):
            raise old_interface_error(self.runner_spec.env_factory.name) from error
        self._has_checked_interface = True
        slip = unpacking_error(error)
        if slip is not None:
            raise slip from error


class Runner(EnvOwner, ABC):
    """Turns weights and seeds into results. No episode's result may depend on the other episodes in the call."""

    name: ClassVar[str]
    width = 1  # the episodes that it runs side by side
    can_hang = True  # whether `rollout.timeout` applies
    call_bytes = 600_000  # The weights for one call should fit in the second-level cache.

    @classmethod
    def check(cls, runner_spec: RunnerSpec) -> None:
        """Refuse the settings that this runner cannot obey."""

    @classmethod
    def block(cls, runner_spec: RunnerSpec) -> int:
        """The number of episodes that always go to a worker together."""
        return runner_spec.slots

    @classmethod
    def grain(cls, blocks: int, ranks: int) -> int:
        """A worker is given a multiple of this many blocks at a time."""
        return 1

    @abstractmethod
    def run(self, weights: Weights, episodes: EpisodeTable, options: EpisodeOptions) -> EpisodeResults:
        """Run the episodes of the table. `weights` has a row for each candidate."""
