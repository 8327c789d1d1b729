"""What happens to sampled steps on their way to the user: reward scaling, hooks, metrics and the filter's samples."""

import math
import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from es_engine import validation
from es_engine.arrays import Array
from es_engine.errors import UsageError, unknown
from es_engine.policies.filter import PLAIN_STATISTICS, ObservationFilter
from es_engine.policies.policy import Policy
from es_engine.rl.sampling.batch import Batch
from es_engine.rl.sampling.exploration import Exploration, Stochastic
from es_engine.rl.sampling.job import SampleResult
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults, episode_metrics
from es_engine.rollouts.settings import MOST_STEPS
from es_engine.user_code import call_user_code

T = TypeVar("T")
Postprocess = Callable[[Batch], Any]  # from an unroll to a batch, a list of batches, or None after a change in place
LARGEST_SEED = 2**63 - 1


class SamplerBase:
    """What `Sampler` and `Recorder` share. A subclass adds its results to `_pending`, and calls `_deliver`.

    If `is_multi_agent`, users get whatever belongs to one policy in a dict, by the policy's name.
    """

    def __init__(
        self,
        policies: Mapping[str, Policy],
        *,
        is_multi_agent: bool,
        explore: bool,
        deviation: Any,
        reward_clip: Any,
        reward_filter: bool,
        postprocess: Postprocess | Mapping[str, Postprocess] | None,
    ) -> None:
        self._policies = dict(policies)
        self._is_multi_agent = is_multi_agent
        self._explore = validation.flag("explore", explore)
        self._reward_clip = validation.bounds("reward_clip", reward_clip)

        # Users may assign to these two at any time. So they are checked now, and again at each use.
        self.deviation = deviation
        self.postprocess = postprocess
        self._explorations()
        self._hooks()

        self._reward_statistics: dict[str, ObservationFilter] = {}  # by policy; empty without `reward_filter`
        if validation.flag("reward_filter", reward_filter):
            self._reward_statistics = {name: ObservationFilter.empty(PLAIN_STATISTICS, 1) for name in policies}
        self._ended_episodes = [self._no_episodes()]  # for `metrics`
        self._filter_samples = self._no_filter_samples()
        self._pending: list[SampleResult] = []  # sampled, and not yet delivered
        self._lock = threading.RLock()  # It guards all of the above.
        self._delivery_lock = threading.RLock()  # Only this one is held while hooks run, so recording can go on.

    @property
    def policy(self) -> Any:
        """The policy that acts, and not a copy: assign to its `weights` to change what is sampled from then on."""
        return self._for_users(self._policies)

    def metrics(self, flush: bool = True) -> dict[str, Any]:
        """The metrics of the episodes that have ended since the last flush. They use the environment's own rewards."""
        with self._lock:
            results = EpisodeResults.join(self._ended_episodes)
            self._ended_episodes = [self._no_episodes() if flush else results]
        valid = ~results.failed
        metrics = episode_metrics(results, list(self._policies))
        metrics["returns"] = results.returns[valid].tolist()
        metrics["lengths"] = results.lengths[valid].astype(int).tolist()
        return metrics

    def filter_samples(self, flush: bool = False) -> Any:
        """The `count`, `mean` and `std` of the observations that have been neither flushed nor merged."""
        with self._lock:
            samples = self._filter_samples
            if flush:
                self._filter_samples = self._no_filter_samples()
        return self._for_users(samples)

    def merge_filter(self) -> None:
        """Add the new samples to the policy's filter, and flush them."""
        with self._lock:
            for name, policy in self._policies.items():
                policy.filter = policy.filter.merged(self._filter_samples[name].moments[None])
            self._filter_samples = self._no_filter_samples()

    def _episode_options(self, limit: int = MOST_STEPS) -> EpisodeOptions:
        filters = tuple(policy.filter for policy in self._policies.values())
        return EpisodeOptions(filters, limit, clip=self._reward_clip)

    def _explorations(self) -> tuple[Exploration, ...]:
        """How each policy explores. This also checks the weights, which users may have assigned since the last call."""
        for name, policy in self._policies.items():
            if not np.isfinite(policy.weights).all():
                subject = f"the policy {name}" if self._is_multi_agent else "the policy"
                raise UsageError(f"the weights of {subject} hold NaN or an infinity")
        if not self._explore:
            return tuple(Exploration() for _ in self._policies)
        std = validation.real_array("deviation", self.deviation)
        if not ((std > 0) & (std <= validation.LARGEST)).all():
            given = validation.shown(self.deviation)
            raise UsageError(f"deviation must be above 0, got {given}; or pass explore=False")
        try:
            return tuple(Stochastic(policy.architecture.actions, std) for policy in self._policies.values())
        except ValueError:  # The shape does not broadcast.
            raise UsageError(
                f"deviation must be a number, or one for each real number of an action; got shape {std.shape}"
            ) from None

    def _hooks(self) -> dict[str, Postprocess]:
        """The `postprocess` function of each policy that has one."""
        if self.postprocess is None:
            return {}
        if isinstance(self.postprocess, Mapping):
            hooks = dict(self.postprocess)
        else:
            hooks = dict.fromkeys(self._policies, self.postprocess)
        for name, hook in hooks.items():
            if name not in self._policies:
                raise unknown("policy", name, self._policies)
            if not callable(hook):
                raise UsageError(f"postprocess must be a function of a batch, got {validation.shown(hook)}")
        return hooks

    def _deliver(self, *empty_results: SampleResult) -> Any:
        """Return all that is pending as batches. `empty_results` supply the columns in case nothing is pending.

        Nothing is counted or removed until the hooks have succeeded. So after an error in a hook, the next call
        delivers the same steps.
        """
        with self._delivery_lock:
            parts = list(self._pending)
            joined = SampleResult.join([*empty_results, *parts])  # The joined batches are copies, so hooks may write.
            batches = dict(zip(self._policies, joined.batches, strict=True))
            reward_statistics = {}
            for name, statistics in self._reward_statistics.items():
                reward_statistics[name] = _with_rewards(statistics, batches[name]["reward"])
                batches[name]["reward"] = _scaled(batches[name]["reward"], reward_statistics[name])
            for name, hook in self._hooks().items():
                batches[name] = _postprocessed(batches[name], hook)
            with self._lock:
                del self._pending[: len(parts)]
                self._reward_statistics = reward_statistics
                self._count(joined.results)
        return self._for_users(batches)

    def _count(self, results: EpisodeResults) -> None:
        """Add delivered steps to the filter's samples, and their episodes to the metrics."""
        for name, moments in zip(self._policies, results.moments, strict=True):
            has_observations = moments[:, 0] > 0  # The first column is the count.
            self._filter_samples[name] = self._filter_samples[name].merged(moments[has_observations])
        if len(results):
            results.drop_moments()
            self._ended_episodes.append(results)

    def _no_episodes(self) -> EpisodeResults:
        return EpisodeResults.blank(0, self._episode_options())

    def _no_filter_samples(self) -> dict[str, ObservationFilter]:
        return {name: policy.architecture.empty_filter for name, policy in self._policies.items()}

    def _for_users(self, by_policy: Mapping[str, T]) -> dict[str, T] | T:
        if self._is_multi_agent:
            return dict(by_policy)
        (only,) = by_policy.values()
        return only


def _with_rewards(statistics: ObservationFilter, rewards: Array) -> ObservationFilter:
    """Add rewards to the running statistics. Each is a row of moments: a count of 1, its value and a std of 0."""
    moments = np.stack([np.ones(len(rewards)), rewards, np.zeros(len(rewards))], axis=1)
    return statistics.merged(moments)


def _scaled(rewards: Array, statistics: ObservationFilter) -> Array:
    """Divide by the root mean square of all rewards so far. To subtract their mean would change the best policy."""
    root_mean_square = math.hypot(statistics.mean[0], statistics.std[0])
    return rewards / root_mean_square if root_mean_square else rewards


def _postprocessed(batch: Batch, hook: Postprocess) -> Batch:
    pieces = []
    for unroll in batch.unrolls():
        pieces += _call_hook(hook, unroll)
    return Batch.concatenate(pieces) if pieces else batch[:0]


def _call_hook(hook: Postprocess, unroll: Batch) -> list[Batch]:
    result = call_user_code(None, hook, unroll)
    if result is None:
        return [unroll]
    batches = list(result) if isinstance(result, list | tuple) else [result]
    for batch in batches:
        if not isinstance(batch, Batch):
            kind = type(batch).__name__
            raise UsageError(f"postprocess must return a batch (es.Batch), a list of batches or None, got a {kind}")
    return batches
