"""Calling a user's module step by step, so that equal weights and inputs give equal outputs in any process."""

import contextlib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from es_engine.errors import UsageError
from es_engine.forms import ModuleForm
from es_engine.forms.arrays import converted
from es_engine.forms.threads import one_torch_thread
from es_engine.policies.networks import Floats
from es_engine.policies.pytorch.loading import torch
from es_engine.validation import shown


@dataclass(frozen=True)
class ModuleCall:
    """How a module is called. Its input has a batch axis of length 1."""

    input_shape: tuple[int, ...]  # without that axis
    takes_state: bool  # It is called as `outputs, state = module(x, state)`, where the first state is None.
    is_random: bool  # It draws from PyTorch's generator.


class ModuleEpisode:
    """A new copy of the module, so that whatever it remembers lasts for one episode."""

    def __init__(self, form: ModuleForm, weights: Floats, call: ModuleCall) -> None:
        self._module = form.point(weights)
        self._like = form.slots[0].like
        self._call = call
        self._state: Any = None
        self._seed = zlib.crc32(weights.tobytes()) if call.is_random else 0
        self._torch = torch()

    def step(self, inputs: Floats) -> Floats:
        """The flat outputs for flat inputs."""
        with one_torch_thread(), self._seeded(inputs) if self._call.is_random else contextlib.nullcontext():
            x = converted(inputs.reshape(1, *self._call.input_shape), self._like)
            if self._call.takes_state:
                outputs, self._state = self._module(x, self._state)
            else:
                outputs = self._module(x)
        if not isinstance(outputs, self._torch.Tensor):
            raise UsageError(
                "a module must return one tensor, or if it has the argument state, a tensor and its next state; "
                f"got {shown(outputs)}"
            )
        return np.ravel(outputs.detach().float().numpy())

    @contextlib.contextmanager
    def _seeded(self, inputs: Floats) -> Iterator[None]:
        """The module's random numbers follow from its weights and from the inputs so far."""
        self._seed = zlib.crc32(inputs.tobytes(), self._seed)
        with self._torch.random.fork_rng(devices=[]):
            self._torch.default_generator.manual_seed(self._seed)
            yield
