"""`Recorder`: batches from a simulator that runs its own loop."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from es_engine import validation
from es_engine.errors import UsageError
from es_engine.policies.policy import Policy
from es_engine.policies.policy_set import DEFAULT_POLICY
from es_engine.rl.sampling.base import Hook, SamplerBase, flag
from es_engine.rl.sampling.batch import Batch
from es_engine.rl.sampling.collector import TrajectoryCollector
from es_engine.rl.sampling.job import SampleResult
from es_engine.rollouts.envs.factory import as_number
from es_engine.rollouts.results import EpisodeResults
from es_engine.rollouts.seeds import Purpose, keys
from es_native.kernel_spec import Component, Rounding


@dataclass
class _Episode:
    tracker: TrajectoryCollector
    rewards: list[float] = field(default_factory=list)


class Recorder(SamplerBase):
    """The simulator calls it, from any thread, and may have several episodes open. The keywords are `Sampler`'s."""

    def __init__(
        self,
        policy: Policy,
        *,
        explore: bool = True,
        deviation: Any = 0.5,
        reward_clip: Any = None,
        reward_filter: bool = False,
        postprocess: Hook | None = None,
        seed: int = 0,
    ) -> None:
        if not isinstance(policy, Policy):
            raise UsageError(f"policy must come from es.Policy.new or es.load_policy, got {validation.shown(policy)}")
        super().__init__({DEFAULT_POLICY: policy}, False, explore, deviation, reward_clip, reward_filter, postprocess)
        self._seed, self._ids = validation.whole("seed", seed, 0, 2**63 - 1), itertools.count()
        self._open: dict[int, _Episode] = {}
        self._spare = [TrajectoryCollector(policy.architecture)]
        self._nothing = SampleResult([self._spare[0].blank], EpisodeResults.blank(0, self._conditions(1)), 0)

    def start_episode(self) -> int:
        """Returns the episode's id. It acts with the weights and filter that the policy has now."""
        with self._lock:
            (exploration,), episode, policy = self._explorations(), next(self._ids), self.policy
            tracker = self._spare.pop() if self._spare else TrajectoryCollector(policy.architecture)
            tracker.load(policy.weights, policy.filter, 0.0, 0)
            (key,) = keys(self._seed, Purpose.ACTION_NOISE, 0, [episode]).tolist()
            tracker.follow(exploration, tracker.new_trace(key))
            self._open[episode] = _Episode(tracker)
            return episode

    def get_action(self, episode: int, observation: Any) -> Any:
        """The policy's action."""
        return self._act(episode, observation, None)

    def log_action(self, episode: int, observation: Any, action: Any) -> None:
        """Note an action of the simulator's own. Its log-probability is NaN."""
        codec = self.policy.architecture.actions
        try:
            numbers = codec.numbers(action)
        except (LookupError, TypeError, ValueError):
            numbers = None
        if numbers is None or not all(map(_fits, codec.components, numbers)):
            raise UsageError(f"the action must be an element of {codec.space}, got {validation.shown(action)}")
        self._act(episode, observation, numbers)

    def log_reward(self, episode: int, reward: float) -> None:
        """Add to the reward of the episode's last action."""
        with self._lock:
            found = self._find(episode)
            number = validation.real_array("reward", reward)
            if number.size != 1 or not math.isfinite(reward := as_number(number)):
                raise UsageError(f"reward must be one finite number, got {validation.shown(reward)}")
            if not found.rewards:
                raise UsageError(f"episode {episode} has no action to reward yet; call get_action or log_action first")
            found.tracker.pay(reward)
            found.rewards[-1] += reward

    def end_episode(self, episode: int, observation: Any, truncated: bool = False) -> None:
        """The episode terminated at this observation, or if `truncated` was only cut short there."""
        with self._lock:
            found, options, truncated = self._find(episode), self._conditions(1), flag("truncated", truncated)
            _check_finite(found.tracker, observation)
            batch = found.tracker.unroll(observation, not truncated, truncated, episode, episode)
            batch["reward"] = batch["reward"].clip(*self._clip)
            results = EpisodeResults.blank(1, options)
            results.score(0, found.rewards, options, 0)
            results.moments[0][0] = found.tracker.moments
            self._waiting.append(SampleResult([batch], results, len(batch)))
            self._spare.append(self._open.pop(episode).tracker)

    def sample(self) -> Batch:
        """The episodes that have ended since the last call. It does not wait, so the batch may be empty."""
        batch: Batch = self._deliver(self._nothing)
        return batch

    def _act(self, episode: int, observation: Any, chosen: Any) -> Any:
        with self._lock:
            found = self._find(episode)
            _check_finite(found.tracker, observation)
            found.rewards.append(0.0)
            return found.tracker.act(observation, chosen)

    def _find(self, episode: int) -> _Episode:
        if not isinstance(episode, int | np.integer) or episode not in self._open:
            raise UsageError(
                f"episode {validation.shown(episode)} is not open; use an id from start_episode until its end"
            )
        return self._open[int(episode)]


def _fits(component: Component, number: float) -> bool:
    whole = component.rounding == Rounding.INTEGER or (component.options and component.scale == 1)
    number = float(np.float32(number)) if component.rounding == Rounding.FLOAT32 else number
    return component.low <= number <= component.high and not (whole and (number - component.low) % 1)


def _check_finite(tracker: TrajectoryCollector, observation: Any) -> None:
    """Before anything is noted, so that the episode can go on."""
    if not np.isfinite(tracker.see(observation)).all():
        raise UsageError("the observation holds NaN or an infinity")
