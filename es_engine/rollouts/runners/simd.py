"""The runner that has an episode in each lane of the simulator."""

import math

from es_engine.arrays import Array
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import EpisodeTable, RunnerSpec, Weights
from es_engine.rollouts.runners.fused import FusedRunner, RunLoop
from es_engine.rollouts.simd.choice import simd_task
from es_native.episodes import FINISHED, ROW
from es_native.physics.compiler import NARROW_WIDTH, this_processor
from es_native.physics.simulator import Simulator

_MOST_BLOCKS = 32  # in one range of episodes
_ROUNDS = 200  # steps after which the kernel returns to Python, where a signal can stop the run


class SimdRunner(FusedRunner):
    """Runs the episodes of a MuJoCo task side by side on the SIMD simulator, in the fused loop."""

    name = "simd"
    call_bytes = 64_000_000  # lanes idle at the end of each call, so a call should have many episodes

    def __init__(self, runner_spec: RunnerSpec) -> None:
        super().__init__(runner_spec)
        self.width = this_processor().width
        self._task = simd_task(self.env)
        self._compile(self._task)
        self._simulator: Simulator | None = None

    @classmethod
    def block(cls, runner_spec: RunnerSpec) -> int:
        return NARROW_WIDTH

    @classmethod
    def grain(cls, blocks: int, ranks: int) -> int:
        """Lanes idle at the end of a range, so each rank gets as few ranges as possible, and all the same number."""
        ranges_per_rank = math.ceil(blocks / (ranks * _MOST_BLOCKS))
        return math.ceil(blocks / (ranks * ranges_per_rank))

    def run(self, weights: Weights, episodes: EpisodeTable, options: EpisodeOptions) -> EpisodeResults:
        results = EpisodeResults.blank(len(episodes), options)
        self._run_rows(weights, episodes, options, results, range(len(episodes)))
        return results

    def _drive(self, loop: RunLoop, weights: Weights, episodes: EpisodeTable, resets: bool) -> None:
        robots = self._robots(len(episodes))
        # Without layers, Python computes the network's outputs, so the kernel must return before each step.
        has_layers = bool(self._actor.architecture.network.layers)
        rounds = _ROUNDS if has_layers else 1
        started = loop(robots, resets, 0, rounds)
        while started != FINISHED:
            if not has_layers:
                self._forward_in_python(weights, episodes)
            started = loop(robots, resets, started, rounds)

    def _robots(self, episodes: int) -> Array:
        """The simulator's robots. Each width must be compiled, so a simulator is kept until a wider one is needed."""
        width = this_processor().width_for(episodes)
        if self._simulator is None or self._simulator.width < width:
            self._simulator = self._task.simulator(width, width)
        return self._simulator.robots

    def _forward_in_python(self, weights: Weights, episodes: Array) -> None:
        """Compute the outputs of each live lane, for a network that the kernels cannot run."""
        for slot, lane in enumerate(self._actor.lanes[: len(episodes)]):
            if not lane["live"]:
                continue
            is_new_episode = lane["steps"] == 1
            if is_new_episode:
                candidate = episodes[lane["episode"], ROW]
                self._actor.load_weights(slot, weights[candidate])
                self._actor.reset_memory(slot)
            self._actor.forward(slot)
