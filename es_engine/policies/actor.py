"""Running a policy's kernels from Python, one step at a time."""

import functools
from collections.abc import Callable

import numpy as np

from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import ObservationFilter
from es_engine.policies.networks import ExternalForward, Floats
from es_native.acting import BEGIN, DECODE, FINISH, FORWARD, NORMALIZE, stepper

StepKernel = Callable[[int, int, int], int | None]  # (address, count, stages): see `es_native.acting.stepper`


class Actor:
    """Runs one architecture in `count` episodes side by side.

    Each episode has a *lane*: a record with its weights, observation, memory and action. A *slot* is a lane's index.
    One step is:

        actor.write[slot](observation)
        actor.step(actor.address, count, stages)
        action = actor.read[slot]()
    """

    def __init__(self, architecture: Architecture, count: int = 1) -> None:
        self.architecture = architecture
        self.lanes = architecture.kernel_spec.allocate(count)
        self.address: int = self.lanes.ctypes.data
        self.write = [architecture.observations.writer(vector) for vector in self.lanes["observation"]]
        self.read = [architecture.actions.reader(numbers) for numbers in self.lanes["action"]]

        # Every episode sets these two fields, and looking up a field by its name is slow.
        self._weights = self.lanes["weights"]
        self._noise_streams = self.lanes["noise_stream"]

        self._configured_with: tuple[ObservationFilter, float] | None = None
        self._external_forwards: list[ExternalForward] = []  # one for each lane, if the kernels cannot run the network
        if not architecture.network.layers:
            self._external_forwards = [architecture.network.external_forward() for _ in range(count)]

    @functools.cached_property
    def step(self) -> StepKernel:
        """The function that runs the stages of a step on the lanes. It is compiled on first use."""
        kernel = stepper(self.architecture.kernel_spec)
        if self._external_forwards:
            return functools.partial(self._step_with_external_forward, kernel)
        return kernel

    def configure(self, observation_filter: ObservationFilter, noise: float = 0.0) -> None:
        """Give all lanes this filter and this std of the action noise."""
        if self._configured_with == (observation_filter, noise):
            return
        self._configured_with = None  # a signal may interrupt the writes below
        self.lanes["mean"] = observation_filter.mean
        self.lanes["gain"] = observation_filter.gain
        self.lanes["clip"] = observation_filter.clip
        self.lanes["noise"] = noise
        self._configured_with = (observation_filter, noise)

    def load(self, slot: int, weights: Floats, noise_key: int = 0) -> None:
        """Give a lane the weights for its next episode, and the seed of that episode's action noise."""
        self.load_weights(slot, weights)
        self._noise_streams[slot] = noise_key

    def load_weights(self, slot: int, weights: Floats) -> None:
        complete = self.architecture.network.complete(weights)
        if self._external_forwards:
            self._external_forwards[slot].load(complete)
        else:
            self._weights[slot] = complete

    def forward(self, slot: int) -> None:
        """Compute a lane's outputs from its inputs. Only for a network that the kernels cannot run."""
        self.lanes["outputs"][slot] = self._external_forwards[slot](self.lanes["inputs"][slot])

    def reset_memory(self, slot: int) -> None:
        """Clear a lane's recurrent memory. Only for a network that the kernels cannot run."""
        self._external_forwards[slot].reset_memory()

    def get_memory(self, slot: int) -> Floats:
        """A copy of a lane's recurrent memory."""
        if self._external_forwards:
            return np.array(self._external_forwards[slot].memory)
        return np.array(self.lanes["memory"][slot])

    def set_memory(self, slot: int, memory: Floats) -> None:
        """Restore the result of `get_memory`. Call it after the stage BEGIN, which clears the memory."""
        if self._external_forwards:
            self._external_forwards[slot].memory = memory
        else:
            self.lanes["memory"][slot] = memory

    def _step_with_external_forward(self, kernel: StepKernel, address: int, count: int, stages: int) -> int | None:
        """Do what `kernel` does, but run the stage FORWARD in Python."""
        observations_are_finite = kernel(address, count, stages & (BEGIN | NORMALIZE)) is not None
        first_slot = (address - self.address) // self.lanes.itemsize
        for slot in range(first_slot, first_slot + count):
            if stages & BEGIN:
                self.reset_memory(slot)
            if stages & FORWARD and self.lanes["live"][slot]:
                self.forward(slot)
        result = kernel(address, count, stages & (DECODE | FINISH))
        return result if observations_are_finite else None
