"""`Recorder`: batches from a simulator that runs its own loop."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from es_engine import validation
from es_engine.errors import UsageError
from es_engine.policies.actions import ActionCodec
from es_engine.policies.policy import DEFAULT_POLICY, Policy
from es_engine.rl.sampling.base import LARGEST_SEED, Postprocess, SamplerBase
from es_engine.rl.sampling.batch import Batch
from es_engine.rl.sampling.collector import TrajectoryCollector
from es_engine.rl.sampling.job import SampleResult
from es_engine.rollouts.results import EpisodeResults
from es_engine.rollouts.seeds import Purpose, keys
from es_native.failure import Failure
from es_native.kernel_spec import Component, Rounding


@dataclass
class _OpenEpisode:
    """An episode that the simulator has started and not yet ended."""

    collector: TrajectoryCollector
    has_acted: bool = False


class Recorder(SamplerBase):
    """Gives actions to a simulator that calls it, and collects the transitions. The keywords are those of `Sampler`.

    The simulator may call it from any thread, and may have several episodes open.
    """

    def __init__(
        self,
        policy: Policy,
        *,
        explore: bool = True,
        deviation: Any = 0.5,
        reward_clip: Any = None,
        reward_filter: bool = False,
        postprocess: Postprocess | None = None,
        seed: int = 0,
    ) -> None:
        if not isinstance(policy, Policy):
            raise UsageError(f"policy must come from es.Policy.new or es.load_policy, got {validation.shown(policy)}")
        super().__init__(
            {DEFAULT_POLICY: policy},
            is_multi_agent=False,
            explore=explore,
            deviation=deviation,
            reward_clip=reward_clip,
            reward_filter=reward_filter,
            postprocess=postprocess,
        )
        self._seed = validation.whole("seed", seed, 0, LARGEST_SEED)
        self._episode_ids = itertools.count()
        self._open_episodes: dict[int, _OpenEpisode] = {}
        collector = TrajectoryCollector(policy.architecture)
        self._free_collectors = [collector]  # They are reused, because making one takes longer than a short episode.
        self._empty_result = SampleResult([collector.empty_batch], self._no_episodes(), steps=0)

    def start_episode(self) -> int:
        """Return the id of a new episode. It acts with the weights and the filter that the policy has now."""
        with self._lock:
            (exploration,) = self._explorations()
            episode = next(self._episode_ids)
            (noise_key,) = keys(self._seed, Purpose.ACTION_NOISE, 0, [episode]).tolist()
            collector = self._free_collector()
            collector.load(self.policy.weights, self.policy.filter, 0.0, 0)  # The kernel adds no noise of its own.
            collector.begin_unroll(exploration, collector.new_state(noise_key))
            self._open_episodes[episode] = _OpenEpisode(collector)
            return episode

    def get_action(self, episode: int, observation: Any) -> Any:
        """The policy's action."""
        return self._act(episode, observation, chosen=None)

    def log_action(self, episode: int, observation: Any, action: Any) -> None:
        """Record an action that the simulator chose itself. Its log-probability is NaN."""
        self._act(episode, observation, chosen=_action_numbers(self.policy.architecture.actions, action))

    def log_reward(self, episode: int, reward: float) -> None:
        """Add to the reward of the episode's last action."""
        with self._lock:
            open_episode = self._find(episode)
            numbers = validation.real_array("reward", reward)
            if numbers.size != 1 or not math.isfinite(numbers.item()):
                raise UsageError(f"reward must be one finite number, got {validation.shown(reward)}")
            if not open_episode.has_acted:
                raise UsageError(f"episode {episode} has no action to reward yet; call get_action or log_action first")
            open_episode.collector.add_reward(numbers.item())

    def end_episode(self, episode: int, observation: Any, truncated: bool = False) -> None:
        """The episode terminated at this observation, or if `truncated` was only cut short there."""
        with self._lock:
            collector = self._find(episode).collector
            truncated = validation.flag("truncated", truncated)
            _check_finite(collector, observation)
            batch = collector.end_unroll(
                observation, terminated=not truncated, truncated=truncated, episode_id=episode, unroll_id=episode
            )
            options = self._episode_options()
            results = EpisodeResults.blank(1, options)
            results.record_rewards(0, batch["reward"], options, Failure.NONE)
            results.moments[0][0] = collector.moments
            batch["reward"] = batch["reward"].clip(*options.clip)
            self._pending.append(SampleResult([batch], results, steps=len(batch)))
            del self._open_episodes[episode]
            self._free_collectors.append(collector)

    def sample(self) -> Batch:
        """The episodes that have ended since the last call. It does not wait, so the batch may be empty."""
        batch: Batch = self._deliver(self._empty_result)
        return batch

    def _free_collector(self) -> TrajectoryCollector:
        if self._free_collectors:
            return self._free_collectors.pop()
        return TrajectoryCollector(self.policy.architecture)

    def _act(self, episode: int, observation: Any, chosen: Any) -> Any:
        with self._lock:
            open_episode = self._find(episode)
            _check_finite(open_episode.collector, observation)
            action = open_episode.collector.act(observation, chosen)
            open_episode.has_acted = True
            return action

    def _find(self, episode: int) -> _OpenEpisode:
        if not isinstance(episode, int | np.integer) or episode not in self._open_episodes:
            given = validation.shown(episode)
            raise UsageError(f"episode {given} is not open; use an id from start_episode until its end")
        return self._open_episodes[int(episode)]


def _action_numbers(codec: ActionCodec, action: Any) -> Any:
    """The action as a flat row of numbers. One that is not in the action space is refused."""
    try:
        numbers = codec.numbers(action)
    except (LookupError, TypeError, ValueError):
        numbers = None
    if numbers is None or not all(map(_is_allowed, codec.components, numbers)):
        raise UsageError(f"the action must be an element of {codec.space}, got {validation.shown(action)}")
    return numbers


def _is_allowed(component: Component, number: float) -> bool:
    """Whether one number of an action lies within its bounds, and is whole if it has to be."""
    if component.rounding == Rounding.FLOAT32:
        number = float(np.float32(number))  # The bounds have been rounded in the same way.
    if not component.low <= number <= component.high:
        return False
    is_category = component.options > 0 and component.scale == 1
    if is_category or component.rounding == Rounding.INTEGER:
        return (number - component.low) % 1 == 0
    return True


def _check_finite(collector: TrajectoryCollector, observation: Any) -> None:
    """Call this before anything is recorded, so that the episode can go on after the error."""
    if not np.isfinite(collector.encode(observation)).all():
        raise UsageError("the observation holds NaN or an infinity")
