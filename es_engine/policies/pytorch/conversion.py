"""From the user's PyTorch module to a network and its initial weights."""

import dataclasses
import functools
import inspect
import random
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from es_engine.errors import UsageError
from es_engine.forms import ModuleForm, is_module
from es_engine.forms.arrays import converted
from es_engine.forms.module_form import plain_copy
from es_engine.forms.stored import form_tree
from es_engine.policies.actions import ActionCodec
from es_engine.policies.actor import Actor
from es_engine.policies.architecture import Architecture
from es_engine.policies.filter import FilterSettings
from es_engine.policies.messages import one_line
from es_engine.policies.networks import Floats, Network, check_size
from es_engine.policies.observations import ObservationCodec, is_one_hot
from es_engine.policies.pytorch.eager import EagerNetwork, known_modules, sample_outputs
from es_engine.policies.pytorch.episode import ModuleCall, ModuleEpisode
from es_engine.policies.pytorch.kernel_layers import LayerChain
from es_engine.policies.pytorch.loading import get_module, torch
from es_engine.policies.pytorch.to_layers import Translator
from es_engine.policies.pytorch.translated import TranslatedNetwork
from es_engine.policies.user_models import NoKernel, accepts, check_output_count, is_one_choice
from es_native.acting import BEGIN, STEP

_STATE_NAME = re.compile(r"state|hidden|memory|carry|^h[xc0s]?$", re.IGNORECASE)
_CHECK_SCALES = (1, 1, 1, 10, 100)  # of the inputs at each step. A large one shows a clip that fx has not seen.
_CHECK_NOISE = 0.05  # on the weights, so that a layer of zeros hides nothing
_CHECK_TOLERANCE = 1e-4  # of the largest output, or of the inputs' scale


def torch_network(
    name: str,
    given: Any,
    folders: Sequence[str],
    observations: ObservationCodec,
    actions: ActionCodec,
    seed: int,
    filter_settings: FilterSettings,
) -> tuple[Network, Floats]:
    """The network and its initial weights. The kernels run it if they can, and PyTorch runs it if not.

    `given` and `folders` are as for `get_module`. The user's module does not change.
    """
    label = f"policy {name}"
    if is_module(given):
        check_size(name, _parameter_count(given))
        given = plain_copy(given, label)
    make_module = functools.partial(get_module, name, given, folders, observations.space, actions.space, seed)
    module = make_module()
    check_size(name, _parameter_count(module))
    module = plain_copy(module, label).cpu().eval()
    form = ModuleForm(module, label)
    weights = form.row(module).astype(np.float32)
    if not np.isfinite(weights).all():
        raise UsageError(f"{label} has weights that are NaN or infinite")

    generators = _other_generators()
    call, outputs = _first_call(label, form, weights, _input_shape(observations))
    if _other_generators() != generators:
        raise _does_not_repeat(name)
    check_output_count(name, len(outputs), actions)
    try:
        architecture = Architecture(observations, filter_settings, Network(name, ()), actions)
        return _translated(form, weights, call, architecture)
    except NoKernel as missing:
        reason = f"no kernel for {missing}, so PyTorch runs it"
    network = _eager(name, form, weights, call, seed, reason)
    known_modules[network.key] = make_module
    return dataclasses.replace(network, make_module=make_module), weights


def _parameter_count(module: Any) -> int:
    return sum(each.numel() for each in module.parameters() if not torch().nn.parameter.is_lazy(each))


def _other_generators() -> str:
    """The state of Python's and NumPy's global generators, which no episode seeds."""
    _, key, position, *_ = np.random.get_state()  # noqa: NPY002
    return repr((random.getstate(), key[0], position))


def _does_not_repeat(name: str) -> UsageError:
    return UsageError(
        f"policy {name} can give other outputs for the same inputs, so its run could not repeat; draw random numbers "
        "only with PyTorch's own generator, and keep any state in the module"
    )


def _input_shape(observations: ObservationCodec) -> tuple[int, ...]:
    """A Box keeps its shape. Any other observation is one flat vector."""
    (first, *others) = observations.leaves
    if others or is_one_hot(first.space) or not first.space.shape:
        return (observations.size,)
    return tuple(int(length) for length in first.space.shape)


def _first_call(label: str, form: ModuleForm, weights: Floats, shape: tuple[int, ...]) -> tuple[ModuleCall, Floats]:
    """Find out how the module is called, and return its outputs too."""
    module = form.point(weights)
    x = converted(np.ones((1, *shape), np.float32), form.slots[0].like)
    is_scripted = isinstance(module, torch().jit.ScriptModule)  # Its forward has no signature.
    try:
        with torch().random.fork_rng(devices=[]):
            generator_state = torch().get_rng_state()
            takes_one = is_scripted or accepts(module.forward, x)
            returned = module(x) if takes_one else module(x, None)
            is_random = not generator_state.equal(torch().get_rng_state())
        returns_pair = isinstance(returned, tuple) and len(returned) == 2
        takes_state = returns_pair and (is_scripted or _has_state_argument(module))
        call = ModuleCall(shape, takes_state, is_random)
        episode = ModuleEpisode(form, weights, call)
        episode.step(np.ones(shape, np.float32))
        return call, episode.step(np.ones(shape, np.float32))
    except Exception as error:  # The user's forward can fail in any way.
        raise UsageError(f"{label} cannot be called on a batch of shape {(1, *shape)}: {one_line(error)}") from error


def _has_state_argument(module: Any) -> bool:
    """Whether the second argument of `forward` is named as a state is. An actor-critic also returns a pair."""
    _, *others = inspect.signature(module.forward).parameters
    return bool(others) and _STATE_NAME.search(others[0]) is not None


def _translated(
    form: ModuleForm, row: Floats, call: ModuleCall, architecture: Architecture
) -> tuple[TranslatedNetwork, Floats]:
    """`architecture` has all but the network's layers."""
    if call.is_random:
        raise NoKernel("random numbers")
    module = form.point(row)
    chain = LayerChain(module, [slot.path[0] for slot in form.slots], architecture.observations.size)
    translator = Translator(module, chain, call, is_one_choice(architecture.actions))
    translator.translate()

    sources = chain.sources
    is_searched = sources < form.size
    if not is_searched.any():
        raise UsageError(f"policy {architecture.network.name} uses no trainable weights; unfreeze a layer")
    network = TranslatedNetwork(
        architecture.network.name,
        tuple(chain.layers),
        fixed=None if is_searched.all() else np.where(is_searched, np.float32("nan"), chain.values[sources]),
        form=form_tree(form),
        first_row=chain.values[: form.size].copy(),
        positions=sources[is_searched].astype(np.int32),
    )
    weights = network.first_row[network.positions]

    translated = dataclasses.replace(architecture, network=network)
    _check(translated, weights, ModuleEpisode(form, row, call), translator.softmax)
    moved = weights + _CHECK_NOISE * np.random.default_rng(0).standard_normal(len(weights), np.float32)
    _check(translated, moved, ModuleEpisode(form, network.row_of(moved), call), translator.softmax)
    return network, weights


def _check(
    architecture: Architecture, weights: Floats, episode: ModuleEpisode, softmax: Callable[..., Any] | None
) -> None:
    """Give the kernels and the module the same random inputs for a few steps, and compare their outputs."""
    actor = Actor(architecture)
    actor.configure(architecture.empty_filter)
    actor.load(0, weights)
    rng = np.random.default_rng(0)
    for step, scale in enumerate(_CHECK_SCALES):
        actor.lanes["observation"][0] = scale * rng.standard_normal(architecture.observations.size)
        actor.step(actor.address, 1, STEP if step else BEGIN | STEP)
        found = actor.lanes["outputs"][0]
        if softmax is not None:
            found = softmax(torch().tensor(found), 0).numpy()
        expected = episode.step(actor.lanes["inputs"][0])
        if not np.abs(found - expected).max() <= _CHECK_TOLERANCE * max(scale, np.abs(expected).max()):
            raise NoKernel("a module whose layers alone give other outputs")


def _eager(name: str, form: ModuleForm, weights: Floats, call: ModuleCall, seed: int, reason: str) -> EagerNetwork:
    outputs = sample_outputs(form, call)
    if not np.array_equal(outputs, sample_outputs(form, call), equal_nan=True):
        raise _does_not_repeat(name)
    episode = ModuleEpisode(form, weights, call)
    inputs = np.ones(call.input_shape, np.float32)
    changes = not np.array_equal(episode.step(inputs), episode.step(inputs), equal_nan=True)
    return EagerNetwork(
        name,
        (),
        form=form_tree(form),
        input_shape=call.input_shape,
        takes_state=call.takes_state,
        is_random=call.is_random,
        has_memory=call.takes_state or changes,
        seed=seed,
        sample_outputs=outputs,
        reason=reason,
    )
