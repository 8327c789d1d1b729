"""What becomes of sampled steps on their way to the user: rewards, hooks, episode metrics and the filter's samples."""

import math
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from es_engine import validation
from es_engine.errors import UsageError, unknown
from es_engine.policies.filter import FilterSettings, ObservationFilter
from es_engine.policies.policy import Policy
from es_engine.rl.sampling.batch import Batch
from es_engine.rl.sampling.exploration import Exploration, Stochastic
from es_engine.rl.sampling.job import SampleResult
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults, episode_metrics

Hook = Callable[[Batch], Any]


class SamplerBase:
    """What `Sampler` and `Recorder` share. With `named` policies, what belongs to one policy comes in a dict."""

    def __init__(
        self,
        policies: Mapping[str, Policy],
        named: bool,
        explore: bool,
        deviation: Any,
        reward_clip: Any,
        reward_filter: bool,
        postprocess: Hook | Mapping[str, Hook] | None,
    ) -> None:
        self._policies, self._named = dict(policies), named
        self._explore, self.deviation, self.postprocess = flag("explore", explore), deviation, postprocess
        self._explorations()
        self._clip = _bounds(reward_clip)
        _hooks(postprocess, list(policies))
        scaled = policies if flag("reward_filter", reward_filter) else ()
        self._rewards = {name: ObservationFilter.empty(FilterSettings(), 1) for name in scaled}
        self._episodes = [EpisodeResults.blank(0, self._conditions(1))]
        self._samples = self._no_samples()
        self._waiting: list[SampleResult] = []
        self._lock, self._delivering = threading.RLock(), threading.RLock()

    @property
    def policy(self) -> Any:
        """The very policy that acts: assign to its `weights` to change what is sampled from then on."""
        return self._for_users(self._policies)

    def metrics(self, flush: bool = True) -> dict[str, Any]:
        """Of the episodes that have ended since the last flush, with the rewards that the environment paid."""
        with self._lock:
            results = EpisodeResults.join(self._episodes)
            self._episodes = [EpisodeResults.blank(0, self._conditions(1)) if flush else results]
        sound = ~results.failed
        each = {"returns": results.returns[sound].tolist(), "lengths": results.lengths[sound].astype(int).tolist()}
        return episode_metrics(results, list(self._policies)) | each

    def filter_samples(self, flush: bool = False) -> Any:
        """The `count`, `mean` and `std` of the observations that have been neither flushed nor merged."""
        with self._lock:
            samples = self._samples
            self._samples = self._no_samples() if flush else samples
        return self._for_users(samples)

    def merge_filter(self) -> None:
        """Add the new samples to the policy's filter, and flush them."""
        with self._lock:
            for name, policy in self._policies.items():
                policy.filter = policy.filter.merged(self._samples[name].moments[None])
            self._samples = self._no_samples()

    def _conditions(self, limit: int) -> EpisodeOptions:
        return EpisodeOptions(tuple(policy.filter for policy in self._policies.values()), limit, clip=self._clip)

    def _explorations(self) -> tuple[Exploration, ...]:
        for name, policy in self._policies.items():
            if not np.isfinite(policy.weights).all():
                raise UsageError(f"the weights of the policy{f' {name}' * self._named} hold NaN or an infinity")
        if not self._explore:
            return (Exploration(),) * len(self._policies)
        deviation = validation.real_array("deviation", self.deviation)
        if not ((deviation > 0) & (deviation <= validation.LARGEST)).all():
            raise UsageError(
                f"deviation must be above 0, got {validation.shown(self.deviation)}; or pass explore=False"
            )
        codecs = [policy.architecture.actions for policy in self._policies.values()]
        try:
            return tuple(Stochastic(codec, deviation) for codec in codecs)
        except ValueError:
            problem = f"got shape {deviation.shape}"
            raise UsageError(
                f"deviation must be a number, or one for each real number of an action; {problem}"
            ) from None

    def _deliver(self, *blanks: SampleResult) -> Any:
        """Hand over all that is waiting. If a hook fails, it goes on waiting, and nothing of it has been counted."""
        with self._delivering:
            parts, rewards = self._waiting[:], dict(self._rewards)
            harvest = SampleResult.join([*blanks, *parts])  # its batches are copies, which a hook may change
            batches = dict(zip(self._policies, harvest.batches, strict=True))
            for name in rewards:
                rewards[name], batches[name]["reward"] = _scaled(rewards[name], batches[name]["reward"])
            for name, hook in _hooks(self.postprocess, list(self._policies)).items():
                unrolls = [each for unroll in batches[name].unrolls() for each in _processed(hook, unroll)]
                batches[name] = Batch.concatenate(unrolls) if unrolls else batches[name][:0]
            with self._lock:
                del self._waiting[: len(parts)]
                self._rewards, results = rewards, harvest.results
                for name, rows in zip(self._policies, results.moments, strict=True):
                    self._samples[name] = self._samples[name].merged(rows[rows[:, 0] > 0])
                if len(results):
                    results.moments = [rows[:0] for rows in results.moments]
                    self._episodes.append(results)
        return self._for_users(batches)

    def _no_samples(self) -> dict[str, ObservationFilter]:
        filters = {name: policy.filter for name, policy in self._policies.items()}
        return {name: ObservationFilter.empty(each.settings, len(each.mean)) for name, each in filters.items()}

    def _for_users(self, by_name: Mapping[str, Any]) -> Any:
        return dict(by_name) if self._named else next(iter(by_name.values()))


def flag(name: str, value: Any) -> bool:
    if not (isinstance(value, int | np.bool_) and value in (0, 1)):
        raise UsageError(f"{name} must be True or False, got {validation.shown(value)}")
    return bool(value)


def _scaled(seen: ObservationFilter, rewards: Any) -> tuple[ObservationFilter, Any]:
    """Divided by the root mean square of all so far. Subtracting their mean would change what is worth doing."""
    seen = seen.merged(np.stack([np.ones(len(rewards)), rewards, np.zeros(len(rewards))], axis=1))
    return seen, rewards / (math.hypot(seen.mean[0], seen.std[0]) or 1.0)


def _bounds(clip: Any) -> tuple[float, float]:
    if clip is None:
        return -math.inf, math.inf
    given = validation.real_array("reward_clip", clip)
    bounds = np.array([-given, given]) if given.ndim == 0 else given
    if bounds.shape != (2,) or not bounds[0] < bounds[1]:
        raise UsageError(f"reward_clip must be a number above 0, or (low, high), got {validation.shown(clip)}")
    return float(bounds[0]), float(bounds[1])


def _hooks(given: Any, names: list[str]) -> dict[str, Hook]:
    hooks = dict(given) if isinstance(given, Mapping) else {} if given is None else dict.fromkeys(names, given)
    for name, hook in hooks.items():
        if name not in names:
            raise unknown("policy", name, names)
        if not callable(hook):
            raise UsageError(f"postprocess must be a function of a batch, got {validation.shown(hook)}")
    return hooks


def _processed(hook: Hook, unroll: Batch) -> list[Batch]:
    result = hook(unroll)
    batches = [unroll] if result is None else list(result) if isinstance(result, list | tuple) else [result]
    if not all(isinstance(batch, Batch) for batch in batches):
        stray = next(type(batch).__name__ for batch in batches if not isinstance(batch, Batch))
        raise UsageError(f"postprocess must return a batch (es.Batch), a list of batches or None, got a {stray}")
    return batches
