"""The runner that has an episode in each lane of the simulator."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_engine.policies.actor import Actor
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import Runner, RunnerSpec, Weights
from es_engine.rollouts.simd.task import SimdTask
from es_native.episodes import FAILURE, FINISHED, ROW, episode_loop
from es_native.failure import Failure
from es_native.physics.compiler import NARROW_WIDTH, this_processor
from es_native.physics.simulator import SIMD_ROBOTICS, Simulator

_MOST_BLOCKS = 32  # in a range
_ROUNDS = 200  # of steps between two returns to Python, where a signal can stop the run


class SimdRunner(Runner):
    name = "simd"
    can_hang = False
    chunk_bytes = 64_000_000  # lanes idle at the end of each call, so a call should have many episodes

    def __init__(self, runner_spec: RunnerSpec) -> None:
        super().__init__(runner_spec)
        (architecture,) = runner_spec.architectures.values()
        self.width = this_processor().width
        self._task = SimdTask(self.env)
        self._actor = Actor(architecture, self.width)
        self._loop = episode_loop(SIMD_ROBOTICS, architecture.kernel_spec)
        self._simulator: Simulator | None = None

    @classmethod
    def block(cls, runner_spec: RunnerSpec) -> int:
        return NARROW_WIDTH

    @classmethod
    def grain(cls, blocks: int, ranks: int) -> int:
        """Lanes idle at the end of a range, so each rank gets as few ranges as possible, and all the same number."""
        rounds = math.ceil(blocks / (ranks * _MOST_BLOCKS))
        return math.ceil(blocks / (ranks * rounds))

    def run(self, weights: Weights, episodes: NDArray[np.int64], options: EpisodeOptions) -> EpisodeResults:
        actor, network = self._actor, self._actor.architecture.network
        actor.configure(options.filters[0], options.noise)
        results = EpisodeResults.blank(len(episodes), options)
        work = (actor.address, self._robots(len(episodes)), network.complete(weights), episodes, True)
        rules = (options.limit, options.shift, *options.clip)
        outputs = (results.scores, results.moments[0], results.behaviours)

        started = 0
        rounds = _ROUNDS if network.layers else 1
        while (started := self._loop(*work, *rules, *outputs, started, rounds)) != FINISHED:
            if not network.layers:
                self._think_in_python(weights, episodes)
        failures = results.scores[:, FAILURE]
        failures[failures == Failure.REWARD] = Failure.UNSTABLE  # which the simulator reports as a reward of NaN
        return results

    def _robots(self, episodes: int) -> NDArray[Any]:
        """A vector serves until a call needs a wider one, as each width must be compiled."""
        width = this_processor().width_for(episodes)
        if self._simulator is None or self._simulator.width < width:
            self._simulator = self._task.simulator(width, width)
        return self._simulator.robots

    def _think_in_python(self, weights: Weights, episodes: NDArray[np.int64]) -> None:
        """For a network that the kernels cannot run."""
        for slot, lane in enumerate(self._actor.lanes[: len(episodes)]):
            if lane["live"]:
                if lane["steps"] == 1:
                    self._actor.load_weights(slot, weights[episodes[lane["episode"], ROW]])
                    self._actor.reset_memory(slot)
                self._actor.think(slot)
