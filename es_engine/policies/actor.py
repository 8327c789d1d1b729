"""Lanes of one architecture, as Python drives them."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import ObservationFilter
from es_native.acting import BEGIN, DECODE, FINISH, FORWARD, NORMALIZE, stepper


class Actor:
    """Runs `count` episodes side by side, each with its own weights and memory.

    For each step: `write[slot](observation)`, then `step(address, count, stages)`, then `read[slot]()` for the action.
    """

    def __init__(self, architecture: Architecture, count: int = 1) -> None:
        self.architecture = architecture
        self.lanes = architecture.kernel_spec.allocate(count)
        self.address: int = self.lanes.ctypes.data
        self.write = [architecture.observations.writer(vector) for vector in self.lanes["observation"]]
        self.read = [architecture.actions.reader(numbers) for numbers in self.lanes["action"]]
        self._weights, self._noise_streams = self.lanes["weights"], self.lanes["noise_stream"]
        self._configured: tuple[ObservationFilter, float] | None = None
        network = architecture.network
        self._thinkers = [] if network.layers else [network.external_forward() for _ in range(count)]

    @functools.cached_property
    def step(self) -> Callable[[int, int, int], int | None]:
        """See `es_native.acting.stepper`."""
        kernel = stepper(self.architecture.kernel_spec)
        return functools.partial(self._step_around_thinkers, kernel) if self._thinkers else kernel

    def configure(self, observation_filter: ObservationFilter, noise: float = 0.0) -> None:
        """Set what all lanes share."""
        if self._configured != (observation_filter, noise):
            self._configured = None
            self.lanes["mean"], self.lanes["gain"] = observation_filter.mean, observation_filter.gain
            self.lanes["clip"], self.lanes["noise"] = observation_filter.clip, noise
            self._configured = (observation_filter, noise)

    def load(self, slot: int, weights: NDArray[np.float32], noise_key: int = 0) -> None:
        """Give a lane the weights and the action noise of its next episode."""
        self.load_weights(slot, weights)
        self._noise_streams[slot] = noise_key

    def load_weights(self, slot: int, weights: NDArray[np.float32]) -> None:
        complete = self.architecture.network.complete(weights)
        if self._thinkers:
            self._thinkers[slot].load(complete)
        else:
            self._weights[slot] = complete

    def reset_memory(self, slot: int) -> None:
        """Clear the memory of a network that the kernels cannot run."""
        self._thinkers[slot].reset_memory()

    def think(self, slot: int) -> None:
        """Fill a lane's outputs from its inputs, for a network that the kernels cannot run."""
        self.lanes["outputs"][slot] = self._thinkers[slot](self.lanes["inputs"][slot])

    def get_memory(self, slot: int) -> NDArray[np.float32]:
        """A copy of a lane's recurrent memory."""
        return np.array(self._thinkers[slot].memory if self._thinkers else self.lanes["memory"][slot])

    def set_memory(self, slot: int, memory: NDArray[np.float32]) -> None:
        """Give a lane that has begun the memory from `get_memory`."""
        if self._thinkers:
            self._thinkers[slot].memory = memory
        else:
            self.lanes["memory"][slot] = memory

    def _step_around_thinkers(
        self, kernel: Callable[[int, int, int], int | None], address: int, count: int, stages: int
    ) -> int | None:
        sound = kernel(address, count, stages & (BEGIN | NORMALIZE)) is not None
        lanes, first = self.lanes, (address - self.address) // self.lanes.itemsize
        for slot in range(first, first + count):
            if stages & BEGIN:
                self.reset_memory(slot)
            if stages & FORWARD and lanes["live"][slot]:
                self.think(slot)
        choice = kernel(address, count, stages & (DECODE | FINISH))
        return choice if sound else None
