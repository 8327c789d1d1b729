"""The runner for Gymnasium's vector environments: a block of episodes side by side, one in each slot."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode
from numpy.typing import NDArray

from es_engine.arrays import Array
from es_engine.cluster import reclaim_contested_signals
from es_engine.errors import UsageError
from es_engine.policies.actor import Actor
from es_engine.rollouts.envs import mujoco_library
from es_engine.rollouts.envs.interface import begin_episode
from es_engine.rollouts.envs.mujoco_faults import SlotFaults
from es_engine.rollouts.envs.properties import has_env_per_slot
from es_engine.rollouts.envs.step_checks import check_slots, slot_flags, slot_rewards
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import EpisodeTable, Runner, RunnerSpec, Weights, failure_of
from es_engine.rollouts.step_info import add_step, info_of_slot
from es_native.acting import BEGIN, FINISH, STEP
from es_native.episodes import SEED
from es_native.failure import Failure


def autoreset_mode(env: Any) -> AutoresetMode:
    """How the environment resets a slot whose episode has ended. A mode whose episodes would not repeat is refused."""
    inner = env.unwrapped
    stated = getattr(inner, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    mode = AutoresetMode(stated or AutoresetMode.NEXT_STEP)
    if isinstance(inner, AsyncVectorEnv) and not inner.shared_memory and mode is AutoresetMode.NEXT_STEP:
        raise UsageError(
            "an AsyncVectorEnv with shared_memory=False can carry a pending autoreset over a seeded reset, so its "
            "episodes would not repeat; use shared_memory=True, or autoreset_mode='SameStep'"
        )
    return mode


@dataclass(frozen=True)
class _SlotBlock:
    """The episodes that run between two seeded resets of the environment."""

    episodes: EpisodeTable  # a row for each slot
    seed: int | list[int]  # for `reset`: one for each slot, or one for all
    wanted: range  # The slots whose results count. The others only fill the environment.
    first_row: int  # The results of slot k go to the row `first_row` + k.

    @property
    def rows(self) -> slice:
        """The rows of the results that belong to the wanted slots."""
        return slice(self.first_row + self.wanted.start, self.first_row + self.wanted.stop)


class VectorRunner(Runner):
    """Runs one episode in each slot, and then resets all slots with new seeds.

    What a slot does after its first episode is ignored. So a block does not depend on the block before it.
    """

    name = "vector"

    def __init__(self, runner_spec: RunnerSpec) -> None:
        super().__init__(runner_spec)
        if self.env.num_envs != runner_spec.slots:
            name = runner_spec.env_factory.name
            raise UsageError(f"{name} has {self.env.num_envs} slots here and {runner_spec.slots} on the master")
        (architecture,) = runner_spec.architectures.values()
        self.width = runner_spec.slots
        self._mode = autoreset_mode(self.env)
        self._actor = Actor(architecture, self.width)
        self._kernel = self._actor.step  # This compiles it now, outside any episode's time limit.
        lanes = self._actor.lanes
        self._write_observations = architecture.observations.writer(lanes["observation"])
        self._read_actions = architecture.actions.reader(lanes["action"])
        self._idle_action = [min(max(0.0, each.low), each.high) for each in architecture.actions.components]

        # These describe the episodes of the current block, by slot.
        self._live = lanes["live"]  # a view; the kernel clears an entry at an observation that is not finite
        self._lengths = np.zeros(self.width, np.int64)
        self._unstable = np.zeros(self.width, bool)
        self._last_observations = np.zeros_like(lanes["observation"])

    @classmethod
    def check(cls, runner_spec: RunnerSpec) -> None:
        if runner_spec.settings.behaviour:
            raise UsageError("rollout.behaviour needs an environment of one slot; leave it out, or use a plain one")

    def run(self, weights: Weights, episodes: EpisodeTable, options: EpisodeOptions) -> EpisodeResults:
        results = EpisodeResults.blank(len(episodes), options)
        for first_row in range(0, len(episodes), self.width):
            self._run_group(weights, episodes[first_row : first_row + self.width], first_row, options, results)
        return results

    def _use_env(self, env: Any) -> None:
        super()._use_env(env)
        check_slots(env)
        self._faults = SlotFaults(env)

    def _run_group(
        self, weights: Weights, group: EpisodeTable, first_row: int, options: EpisodeOptions, results: EpisodeResults
    ) -> None:
        """Run up to `width` episodes together. An error does not tell which one caused it, so each then runs alone."""

        def block_of(rows: Any, wanted: range) -> _SlotBlock:
            episodes = group[rows]
            seed = episodes[:, SEED].tolist() if has_env_per_slot(self.env) else int(group[0, SEED])
            return _SlotBlock(episodes, seed, wanted, first_row)

        padded_rows = np.minimum(np.arange(self.width), len(group) - 1)  # Spare slots repeat the last episode.
        together = block_of(padded_rows, range(len(group)))
        if self._try_block(weights, together, options, results) is None:
            return
        for slot in range(len(group)):
            alone = block_of([slot] * self.width, range(slot, slot + 1))
            error = self._try_block(weights, alone, options, results)
            if error is not None:
                failure = Failure.UNSTABLE if mujoco_library.is_fatal(error) else failure_of(error)
                results.record_error(first_row + slot, failure, error)

    def _try_block(
        self, weights: Weights, block: _SlotBlock, options: EpisodeOptions, results: EpisodeResults
    ) -> Exception | None:
        """Run the block, and return the error that ended it, if the run may go on after that."""
        try:
            self.attempt(block.seed, self._run_block, weights, block, options, results)
        except Exception as error:
            if not mujoco_library.is_fatal(error):
                self.raise_unless_tolerated(error, block.seed)
            return error
        return None

    def _run_block(self, weights: Weights, block: _SlotBlock, options: EpisodeOptions, results: EpisodeResults) -> None:
        self._load(weights, block, options)
        results.info[block.rows] = 0.0  # The steps add to these totals, and this may be a second attempt.
        rewards = self._step_to_end(block, options, results)
        self._record(block, rewards, options, results)

    def _load(self, weights: Weights, block: _SlotBlock, options: EpisodeOptions) -> None:
        self._actor.configure(options.filters[0], options.noise)
        for slot, (candidate, _, noise_key) in enumerate(block.episodes.tolist()):
            self._actor.load(slot, weights[candidate], noise_key)
        # A slot whose first observation is not finite never acts, but the environment still needs a valid action.
        self._actor.lanes["action"] = self._idle_action
        self._lengths[:] = 0
        self._unstable[:] = False
        self._last_observations[:] = 0.0

    def _step_to_end(self, block: _SlotBlock, options: EpisodeOptions, results: EpisodeResults) -> Array:
        """Reset, and step until the wanted slots have ended. Return the rewards, with a row for each slot."""
        env = self.env
        width = self.width
        address = self._actor.address
        wanted_live = self._live[block.wanted.start : block.wanted.stop]

        observations = begin_episode(env, block.seed, self.runner_spec.env_factory.name)
        self._actor.architecture.observations.check(observations, (width,))
        self._write_observations(observations)
        self._kernel(address, width, BEGIN | STEP)
        rewards: list[Array] = []
        while np.count_nonzero(wanted_live):  # For a short array, this is much quicker than `any`.
            observations, step_rewards, terminated, truncated, info = env.step(self._read_actions())
            rewards.append(slot_rewards(step_rewards, width))
            if options.info:
                self._add_info(info, block, options.info, results)
            self._lengths += self._live
            self._write_observations(observations)
            done = slot_flags("terminated", terminated, width) | slot_flags("truncated", truncated, width)
            is_at_limit = len(rewards) == options.limit
            if is_at_limit or np.count_nonzero(done):
                self._end_episodes(done, is_at_limit, info)
                if self._mode is AutoresetMode.DISABLED and np.count_nonzero(wanted_live):
                    env.reset(options={"reset_mask": done})  # The environment refuses to step a finished slot.
                    reclaim_contested_signals()
            self._kernel(address, width, STEP)
        return np.array(rewards).reshape(-1, width).T

    def _add_info(self, info: Any, block: _SlotBlock, names: tuple[str, ...], results: EpisodeResults) -> None:
        for slot in block.wanted:
            if self._live[slot]:
                add_step(results, block.first_row + slot, names, [info_of_slot(info, slot, self.width)])

    def _end_episodes(self, done: NDArray[np.bool_], is_at_limit: bool, info: dict[str, Any]) -> None:
        """End the episodes that are done, or all of them at the step limit, and keep their last observations."""
        running = self._live != 0
        ending = running if is_at_limit else running & done
        if not ending.any():
            return
        if self._mode is AutoresetMode.SAME_STEP:
            self._write_final_observations(ending & done, info)
        for slot in np.flatnonzero(ending).tolist():
            self._unstable[slot] = self._faults.was_unstable(slot, info)
        # The kernel works on the live lanes, so for this call only the ending ones are live.
        self._live[:] = ending
        self._kernel(self._actor.address, self.width, FINISH)
        self._live[:] = running & ~ending
        self._last_observations[ending] = self._actor.lanes["observation"][ending]

    def _write_final_observations(self, slots: NDArray[np.bool_], info: dict[str, Any]) -> None:
        """In same-step mode, `step` returns the first observation of the next episode, and the last one in `info`."""
        final_observations = info.get("final_obs")
        if isinstance(final_observations, np.ndarray | list):
            for slot in np.flatnonzero(slots):
                self._actor.write[slot](final_observations[slot])

    def _record(self, block: _SlotBlock, rewards: Array, options: EpisodeOptions, results: EpisodeResults) -> None:
        failures = self._actor.lanes["failure"]
        moments = self._actor.lanes["moments"]
        for slot in block.wanted:
            failure = Failure.UNSTABLE if self._unstable[slot] else failures[slot]
            results.record_rewards(block.first_row + slot, rewards[slot, : self._lengths[slot]], options, failure)
        slots = slice(block.wanted.start, block.wanted.stop)
        results.moments[0][block.rows] = moments[slots]
        if options.behaviours:
            results.behaviours[block.rows] = self._last_observations[slots]
