"""The runner that has an episode in each lane of the simulator."""

import math

from es_engine.arrays import Array
from es_engine.policies.actor import Actor
from es_engine.rollouts.results import EpisodeOptions, EpisodeResults
from es_engine.rollouts.runners.base import Runner, RunnerSpec, Weights
from es_engine.rollouts.simd.task import SimdTask
from es_native.episodes import FAILURE, FINISHED, ROW, episode_loop
from es_native.failure import Failure
from es_native.physics.compiler import NARROW_WIDTH, this_processor
from es_native.physics.simulator import SIMD_ROBOTICS, Simulator

_MOST_BLOCKS = 32  # in one range of episodes
_ROUNDS = 200  # steps after which the kernel returns to Python, where a signal can stop the run


class SimdRunner(Runner):
    """Runs the episodes of a MuJoCo task side by side on the SIMD simulator, in the fused loop."""

    name = "simd"
    can_hang = False
    call_bytes = 64_000_000  # lanes idle at the end of each call, so a call should have many episodes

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
        ranges_per_rank = math.ceil(blocks / (ranks * _MOST_BLOCKS))
        return math.ceil(blocks / (ranks * ranges_per_rank))

    def run(self, weights: Weights, episodes: Array, options: EpisodeOptions) -> EpisodeResults:
        actor = self._actor
        network = actor.architecture.network
        actor.configure(options.filters[0], options.noise)
        results = EpisodeResults.blank(len(episodes), options)
        robots = self._robots(len(episodes))
        complete_weights = network.complete(weights)
        resets = True
        low, high = options.clip
        info_indices = results.info_indices(getattr(self._task, "info_names", ()), options)
        # Without layers, Python computes the network's outputs, so the kernel must return before each step.
        rounds = _ROUNDS if network.layers else 1

        started = 0
        while True:
            started = self._loop(
                actor.address,
                robots,
                complete_weights,
                episodes,
                resets,
                options.limit,
                options.shift,
                low,
                high,
                results.scores,
                results.moments[0],
                results.behaviours,
                info_indices,
                results.info,
                started,
                rounds,
            )
            if started == FINISHED:
                break
            if not network.layers:
                self._forward_in_python(weights, episodes)

        # The simulator reports an unstable episode by a reward of NaN.
        failures = results.scores[:, FAILURE]
        failures[failures == Failure.REWARD] = Failure.UNSTABLE
        return results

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
