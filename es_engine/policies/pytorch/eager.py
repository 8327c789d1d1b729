"""A PyTorch module that the kernels cannot run. It is called at each step."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from es_engine.errors import UsageError
from es_engine.forms import ModuleForm
from es_engine.forms.module_form import plain_copy
from es_engine.forms.stored import form_from_tree
from es_engine.policies.messages import one_line
from es_engine.policies.networks import ExternalForward, Floats, Network
from es_engine.policies.pytorch.episode import ModuleCall, ModuleEpisode
from es_engine.storage import Tree

_SAMPLE_SCALES = (0.1, 1, 3, 10, 100)  # of the inputs at each step
_SAMPLE_TOLERANCE = 0.01  # of a step's largest output. Another processor may round half precision differently.

known_modules: dict[tuple[str, bytes], Callable[[], Any]] = {}
"""By `EagerNetwork.key`, what makes each module that this process has trained. A loaded policy falls back on it."""


@dataclass(frozen=True, eq=False)
class EagerNetwork(Network):
    """A network without layers. A file holds its numbers, and the user's code must supply the module."""

    form: Tree  # the stored form of the module, with its frozen parameters and its buffers
    input_shape: tuple[int, ...]
    takes_state: bool
    is_random: bool
    has_memory: bool
    seed: int  # for its factory
    sample_outputs: Floats  # They tell whether a module computes what the trained one did.
    reason: str  # why the kernels cannot run the module
    make_module: Callable[[], Any] | None = None  # It is not stored.

    @functools.cached_property
    def size(self) -> int:
        return sum(int(np.prod(slot["shape"])) for slot in self.form["slots"])

    @property
    def fallback_reason(self) -> str:
        return self.reason

    @property
    def call(self) -> ModuleCall:
        return ModuleCall(self.input_shape, self.takes_state, self.is_random)

    @property
    def key(self) -> tuple[str, bytes]:
        """The name alone does not tell apart two modules of one class with other arguments."""
        return self.name, self.sample_outputs.tobytes()

    @property
    def has_module(self) -> bool:
        return self.make_module is not None or self.key in known_modules

    def external_forward(self) -> ExternalForward:
        return _EagerForward(self, self.module_form)

    def state_dict(self, weights: Floats) -> Any:
        return form_from_tree(self.form).point(weights)

    @functools.cached_property
    def module_form(self) -> ModuleForm:
        """Of the user's module, with the constants of the trained one. Refuses a module that is another one."""
        if not self.has_module:
            raise UsageError(
                f"PyTorch runs the policy {self.name}, and no file holds its code; pass a module of its class, as in "
                "es.load_policy(path, module=Net()), or as policy to es.train. The commands need a run that names it "
                "as torch:module:factory"
            )
        module = plain_copy((self.make_module or known_modules[self.key])(), f"policy {self.name}")
        try:
            form = self._with_stored_constants(module)
            outputs = sample_outputs(form, self.call)
        except (RuntimeError, TypeError, ValueError) as error:
            raise UsageError(f"this module does not fit the policy {self.name}: {one_line(error)}") from error
        tolerance = _SAMPLE_TOLERANCE * np.nan_to_num(np.abs(self.sample_outputs), posinf=0).max(axis=1, keepdims=True)
        is_same_shape = outputs.shape == self.sample_outputs.shape
        if not (is_same_shape and np.allclose(outputs, self.sample_outputs, rtol=0, atol=tolerance, equal_nan=True)):
            raise UsageError(
                f"this module does not compute what the policy {self.name} did when it was saved; undo the change to "
                "its class, its arguments or its tensors outside the state_dict, or begin a new run with --overwrite"
            )
        return form

    def __getstate__(self) -> dict[str, Any]:
        """Each process makes the module for itself."""
        state = {key: value for key, value in vars(self).items() if key != "module_form"}
        return state | {"make_module": self.make_module or known_modules.get(self.key)}

    def _with_stored_constants(self, module: Any) -> ModuleForm:
        module.load_state_dict(self.state_dict(np.zeros(self.size, np.float32)))
        searched = [slot["path"][0] for slot in self.form["slots"]]
        for key, parameter in module.named_parameters():
            parameter.requires_grad_(key in searched)
        form = ModuleForm(module.cpu().eval(), "the module")
        if form.layout != self.form["layout"]:
            raise ValueError("its parameters have another order, or are tied in another way")
        return form


def sample_outputs(form: ModuleForm, call: ModuleCall) -> Floats:
    """A row for each of a few steps. The weights and inputs are a formula, which no library can change."""
    weights = 0.1 * np.sin(np.arange(1, form.size + 1) ** 1.5)
    waves = np.cos(np.arange(len(_SAMPLE_SCALES) * np.prod(call.input_shape)) ** 1.5).round(3)
    inputs = np.array(_SAMPLE_SCALES)[:, None] * waves.reshape(len(_SAMPLE_SCALES), -1)
    episode = ModuleEpisode(form, weights.round(3).astype(np.float32), call)
    return np.array([episode.step(row) for row in inputs.astype(np.float32)])


class _EagerForward(ExternalForward):
    """The forward pass of an `EagerNetwork` for one lane."""

    def __init__(self, network: EagerNetwork, form: ModuleForm) -> None:
        self._network = network
        self._form = form
        self._weights: Floats = np.zeros(0, np.float32)
        self._episode: ModuleEpisode | None = None

    @property
    def memory(self) -> object:
        if self._network.has_memory:
            raise UsageError(f"a sampler cannot keep the memory of {self._network.name}: {self._network.reason}")
        return np.zeros(0, np.float32)

    @memory.setter
    def memory(self, memory: object) -> None:
        """There is none to restore."""

    def load(self, complete: Floats) -> None:
        self._weights = complete.copy()
        self._episode = None

    def reset_memory(self) -> None:
        self._episode = None

    def __call__(self, inputs: Floats) -> Floats:
        if self._episode is None:
            self._episode = ModuleEpisode(self._form, self._weights, self._network.call)
        return self._episode.step(inputs)
