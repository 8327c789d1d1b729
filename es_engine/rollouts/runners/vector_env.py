"""The runner for Gymnasium's vector environments: a block of episodes side by side, one a slot."""

from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from numpy.typing import NDArray

from es_engine.errors import UsageError
from es_engine.policies.actor import Actor
from es_engine.rollouts.envs.factory import begin_episode
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import Runner, RunnerSpec, Weights
from es_native.acting import BEGIN, FINISH, STEP
from es_native.episodes import NOISE_KEY, ROW, SEED


def seeds_each_slot(env: Any) -> bool:
    """Whether `reset` takes a seed for each slot. The interface promises only one seed for all."""
    return isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)


def autoreset_mode(env: Any) -> AutoresetMode:
    stated = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    mode = AutoresetMode(stated or AutoresetMode.NEXT_STEP)
    inner = env.unwrapped
    if isinstance(inner, AsyncVectorEnv) and not inner.shared_memory and mode is AutoresetMode.NEXT_STEP:
        raise UsageError(
            "an AsyncVectorEnv with shared_memory=False can carry a pending autoreset over a seeded reset, so its "
            "episodes would not repeat; use shared_memory=True, or autoreset_mode='SameStep'"
        )
    return mode


class VectorRunner(Runner):
    """Only a slot's first episode after a seeded reset counts, so a block owes nothing to the one before it."""

    name = "vector"

    def __init__(self, runner_spec: RunnerSpec) -> None:
        super().__init__(runner_spec)
        if self.env.num_envs != runner_spec.slots:
            raise UsageError(
                f"{runner_spec.env_factory.name} has {self.env.num_envs} slots here and {runner_spec.slots} on the master"
            )
        (architecture,) = runner_spec.architectures.values()
        self.width, self._mode = runner_spec.slots, autoreset_mode(self.env)
        self._actor = Actor(architecture, self.width)
        self._step = self._actor.step  # compiled now, outside any episode's time limit
        self._write = architecture.observations.writer(self._actor.lanes["observation"])
        self._read = architecture.actions.reader(self._actor.lanes["action"])
        self._idle = [min(max(0.0, each.low), each.high) for each in architecture.actions.components]

    @classmethod
    def check(cls, runner_spec: RunnerSpec) -> None:
        if runner_spec.settings.behaviour:
            raise UsageError("rollout.behaviour needs an environment of one slot; leave it out, or use a plain one")

    def run(self, weights: Weights, episodes: NDArray[np.int64], options: EpisodeOptions) -> EpisodeResults:
        results = EpisodeResults.blank(len(episodes), options)
        for first in range(0, len(episodes), self.width):
            block = episodes[first : first + self.width]
            seed = int(block[0, SEED])
            padded = block[np.minimum(np.arange(self.width), len(block) - 1)]  # spare slots repeat the last episode
            if self._try(weights, padded, seed, range(len(block)), options, results, first) is None:
                continue
            for slot in range(len(block)):  # which one was at fault? Each runs again, with only copies beside it
                alone = block[[slot] * self.width]
                if error := self._try(weights, alone, seed, range(slot, slot + 1), options, results, first):
                    self.record_failure(error, results, first + slot)
        return results

    def _try(self, weights: Weights, block: NDArray[np.int64], seed: int, *rest: Any) -> Exception | None:
        seeds = block[:, SEED].tolist() if seeds_each_slot(self.env) else seed
        try:
            self.attempt(self._play, weights, block, seeds, *rest)
        except Exception as error:
            self.tolerate(error, seeds)
            return error
        return None

    def _play(
        self,
        weights: Weights,
        block: NDArray[np.int64],
        seeds: int | list[int],
        wanted: range,
        options: EpisodeOptions,
        results: EpisodeResults,
        first: int,
    ) -> None:
        """Run a block until the `wanted` slots have finished, and fill their rows of `results` from `first` on."""
        env, actor, width, lanes = self.env, self._actor, self.width, self._actor.lanes
        actor.configure(options.filters[0], options.noise)
        for slot, episode in enumerate(block.tolist()):
            actor.load(slot, weights[episode[ROW]], episode[NOISE_KEY])
        lanes["action"] = self._idle  # a slot whose first observation fails still needs a valid action
        observations = begin_episode(env, seeds, self.runner_spec.env_factory.name)
        actor.architecture.observations.check(observations, (width,))
        self._write(observations)
        self._step(actor.address, width, BEGIN | STEP)
        live, seen = lanes["live"], lanes["observation"]
        awaited = live[wanted.start : wanted.stop]
        rewards: list[NDArray[np.float64]] = []
        lengths, last = np.zeros(width, np.int64), np.zeros_like(seen)
        while np.count_nonzero(awaited):
            observations, paid, terminated, truncated, info = env.step(self._read())
            rewards.append(np.array(paid, np.float64).reshape(width))
            lengths += live
            self._write(observations)
            done = np.logical_or(terminated, truncated).reshape(width)
            if (cut := len(rewards) == options.limit) or np.count_nonzero(done):
                self._finish(done, cut, info, last)
                if self._mode is AutoresetMode.DISABLED and np.count_nonzero(awaited):
                    env.reset(options={"reset_mask": done})  # it refuses to step a slot that has finished
            self._step(actor.address, width, STEP)
        actor.architecture.observations.check(observations, (width,), loose=True)
        by_slot = np.array(rewards).reshape(-1, width).T
        for slot in wanted:
            results.score(first + slot, by_slot[slot, : lengths[slot]], options, lanes["failure"][slot])
        rows = slice(first + wanted.start, first + wanted.stop)
        results.moments[0][rows] = lanes["moments"][wanted.start : wanted.stop]
        if options.behaviours:
            results.behaviours[rows] = last[wanted.start : wanted.stop]

    def _finish(self, done: NDArray[np.bool_], cut: bool, info: dict[str, Any], last: NDArray[np.float64]) -> None:
        """End the episodes that are done, or all if the limit has cut them, and keep their last observations."""
        actor, live = self._actor, self._actor.lanes["live"]
        running = live != 0
        ended = running & (done | cut)
        if not ended.any():
            return
        if self._mode is AutoresetMode.SAME_STEP and isinstance(final := info.get("final_obs"), np.ndarray | list):
            for slot in np.flatnonzero(ended & done):  # what `step` returned for it begins its next episode
                actor.write[slot](final[slot])
        live[:] = ended
        self._step(actor.address, self.width, FINISH)
        live[:] = running & ~ended
        last[ended] = actor.lanes["observation"][ended]
