"""Translating a PyTorch module into the kernels' layers.

`torch.fx` lists the operations of `forward`. They are then followed with *positions* in place of numbers: a tensor that
says where each of its entries lies in the kernels' flat vector. So PyTorch itself works out every change of shape.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from es_engine.arrays import Array
from es_engine.digests import digests_of
from es_engine.policies.pytorch.episode import ModuleCall
from es_engine.policies.pytorch.kernel_layers import LayerChain
from es_engine.policies.pytorch.loading import torch
from es_engine.policies.user_models import NoKernel, set_last_activation
from es_native.layers import Convolution, Interleave

# These are names of classes in torch.nn, of functions and of methods, in lower case.
_ACTIVATIONS = ("tanh", "relu", "sigmoid")
_SOFTMAXES = ("softmax", "log_softmax", "logsoftmax")
_WITHOUT_EFFECT = ("identity", "float", "detach", "clone", "to", "dropout")  # if not, the check notices
_CHANGES_OF_SHAPE = (
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "permute", "transpose", "contiguous"),
    *("getitem", "size", "dim", "getattr"),
)
_DROPOUTS = ("Dropout", "Dropout1d", "Dropout2d", "AlphaDropout")  # These classes do nothing outside training.
_RECURRENT = ("GRU", "LSTM", "GRUCell", "LSTMCell")
_STATE = object()  # stands for a recurrent state, or for any part of one


@dataclass(frozen=True)
class _Signal:
    """A tensor on the way from the input to the output."""

    positions: Any
    stage: int  # the number of layers and activations before it


class Translator:
    """Follows the operations of one module. It raises `NoKernel` at the first that the kernels lack."""

    def __init__(self, module: Any, chain: LayerChain, call: ModuleCall, is_one_choice: bool) -> None:
        self.softmax: Callable[..., Any] | None = None  # a last operation that the layers leave out
        self._chain = chain
        self._call = call
        self._is_one_choice = is_one_choice
        self._stage = 0
        self._root = _with_fixed_arguments(module, call)

    def translate(self) -> None:
        values: dict[Any, Any] = {}
        for node in _operations(self._root):
            arguments, keywords = torch().fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "placeholder":
                values[node] = _STATE if values else _Signal(_in_order((1, *self._call.input_shape)), 0)
            elif node.op == "output":
                self._check_output(arguments[0][0] if self._call.takes_state else arguments[0])
            elif node.op == "get_attr":
                raise NoKernel(f"the use of {node.target.partition('.')[2]} outside a layer")
            elif node.op == "call_module":
                values[node] = self._call_module(self._root.get_submodule(node.target), arguments, keywords)
            else:
                values[node] = self._call_function(node.target, arguments, keywords)

    def _call_module(self, module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        kind = type(module).__name__
        if type(module) is not getattr(torch().nn, kind, None) or not arguments:
            raise NoKernel(kind)
        if kind in _DROPOUTS:
            return arguments[0]
        if kind == "Linear":
            return self._next(self._chain.add_dense(module, self._latest(arguments[0])))
        if kind == "Conv2d":
            return self._next(self._chain.add_convolution(module, self._latest(arguments[0])))
        if kind not in _RECURRENT:
            return self._apply(kind, module, arguments, keywords)
        states = [*arguments[1:], *keywords.values()]
        if not states or any(leaf is not _STATE for leaf in _leaves(states)):
            raise NoKernel(f"{kind} without the state of forward(x, state)")
        outputs = self._next(self._chain.add_recurrent(module, self._latest(arguments[0])))
        return outputs if kind == "GRUCell" else (outputs, _STATE)

    def _call_function(self, target: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """`target` is a function, or the name of a tensor's method."""
        if isinstance(target, str):
            return self._apply(target, _method_caller(target), arguments, keywords)
        is_librarys = target in (getattr, operator.getitem) or str(target.__module__).partition(".")[0] == "torch"
        if not is_librarys or not arguments:
            raise NoKernel(target.__name__)
        return self._apply(target.__name__, target, arguments, keywords)

    def _apply(
        self, kind: str, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        """An operation without weights."""
        name = kind.lower()
        first, *others = arguments
        if name in _WITHOUT_EFFECT or (first is _STATE and name == "getitem"):
            return first
        if name in _ACTIVATIONS:
            positions = self._latest(first)
            set_last_activation(self._chain.layers, kind, name)
            return self._next(positions)
        if name in _SOFTMAXES and self._is_one_choice:
            signal = self._next(self._latest(first))
            self.softmax = torch().softmax if name == "softmax" else torch().log_softmax
            return signal
        if name not in _CHANGES_OF_SHAPE or first is _STATE or any(isinstance(x, _Signal) for x in _leaves(others)):
            raise NoKernel(kind)
        if not isinstance(first, _Signal):  # a shape, or the outputs and state of a recurrent layer
            return function(*arguments, **keywords)
        result = function(first.positions, *others, **keywords)
        return _Signal(result, first.stage) if isinstance(result, torch().Tensor) else result

    def _latest(self, value: Any) -> Any:
        """The positions of a tensor, if it is all that the last layer or activation made."""
        if not isinstance(value, _Signal) or value.stage != self._stage:
            raise NoKernel("a module with branches")
        if self.softmax is not None:
            raise NoKernel("a softmax in this place")
        if sorted(value.positions.flatten().tolist()) != list(range(self._chain.outputs)):
            raise NoKernel("a part of a tensor")
        return value.positions

    def _next(self, positions: Any) -> _Signal:
        self._stage += 1
        return _Signal(positions, self._stage)

    def _check_output(self, value: Any) -> None:
        layers = self._chain.layers
        if not layers or isinstance(layers[-1], Convolution | Interleave):
            raise NoKernel("a module that ends without a Linear, GRU or LSTM layer")
        if not isinstance(value, _Signal) or value.stage != self._stage:
            raise NoKernel("a module with branches")
        positions: Array = value.positions.numpy().ravel()
        if not np.array_equal(positions, np.arange(self._chain.outputs)):
            raise NoKernel("outputs in another order")


def _with_fixed_arguments(module: Any, call: ModuleCall) -> Any:
    """A module around this one. Its further arguments then keep their defaults, and it may be a single layer."""

    def forward(root: Any, x: Any, state: Any) -> Any:
        return root.inner(x, state) if call.takes_state else root.inner(x)

    root = type("Root", (torch().nn.Module,), {"forward": forward})()
    root.inner = module
    return root


def _operations(root: Any) -> list[Any]:
    """The nodes of the module's graph, if that graph is all that the module does."""
    parts = list(root.inner.modules())
    if any(part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part) for part in parts):
        raise NoKernel("a module with hooks")
    if any(isinstance(part, torch().jit.ScriptModule) for part in parts):
        raise NoKernel("TorchScript")
    before = digests_of({"module": root.inner}, exact=True).values
    try:
        graph = torch().fx.Tracer().trace(root)
    except Exception as error:  # The user's code gets symbols in place of tensors, and can fail on them in any way.
        raise NoKernel("a forward that needs the values of its tensors") from error
    if digests_of({"module": root.inner}, exact=True).values != before:
        raise NoKernel("a module that changes its own attributes")
    return list(graph.nodes)


def _in_order(shape: tuple[int, ...]) -> Any:
    return torch().arange(int(np.prod(shape))).reshape(shape)


def _method_caller(name: str) -> Callable[..., Any]:
    return lambda tensor, *arguments, **keywords: getattr(tensor, name)(*arguments, **keywords)


def _leaves(values: Any) -> list[Any]:
    if not isinstance(values, list | tuple):
        return [values]
    return [leaf for value in values for leaf in _leaves(value)]
