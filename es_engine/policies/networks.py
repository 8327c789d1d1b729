"""Networks by name, and their first weights."""

import dataclasses
import functools
import math
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal, Self

import numpy as np
from annotated_types import Interval
from numpy.typing import NDArray

from es_engine.errors import UsageError, unknown
from es_engine.storage import Tree
from es_native.layers import GRU, LSTM, Convolution, Dense, Interleave, Layer

LARGEST_NETWORK = 100_000_000
MOST_LAYERS = 64
CNN, KERAS = "cnn", "keras:"
_LAST_NORM = 0.01
_LONGEST_MEMORY = 30  # steps
_RECURRENT: dict[str, type[Layer]] = {"gru": GRU, "lstm": LSTM}
_WIDTHS = {"linear": "", "mlp": "64,64", "gru": "32", "lstm": "32", CNN: ""}  # for a name without any
_LAYERS = {kind.__name__: kind for kind in (Dense, GRU, LSTM, Convolution, Interleave)}

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class NetworkSettings:
    """The settings under [network]."""

    activation: Literal["tanh", "relu", "sigmoid"] = "tanh"
    bias: bool = True
    reference_batch: Annotated[int, Interval(ge=0, le=4096)] = 128

    def __post_init__(self) -> None:
        if self.reference_batch == 1:
            raise UsageError("network.reference_batch must be at least 2, or 0 for no normalisation, got 1")


@dataclass(frozen=True, eq=False)
class Network:
    """Layers that the kernels run. Its `weights` are those that training changes; `complete` gives the layers' own."""

    name: str
    layers: tuple[Layer, ...]
    _: KW_ONLY
    fixed: Floats | None = None  # where some weights are frozen: the complete vector, with NaN for each of the others

    @functools.cached_property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers) if self.fixed is None else int(self._free.sum())

    @property
    def fallback_reason(self) -> str | None:
        """Why the kernels cannot run it."""
        return None

    def complete(self, weights: Floats) -> Floats:
        """All the numbers that the network computes with, for one candidate or for a row of each."""
        if self.fixed is None:
            return weights
        whole = np.tile(self.fixed, (*weights.shape[:-1], 1))
        whole[..., self._free] = weights
        return whole

    def by_layer(self, complete: Floats) -> list[list[Floats]]:
        """Views of a complete vector, as the arrays of each layer."""
        arrays = iter(split(complete, [shape for layer in self.layers for shape in layer.shapes]))
        return [[next(arrays) for _ in layer.shapes] for layer in self.layers]

    def fits(self, inputs: int, outputs: int) -> bool:
        """Whether the layers lead from that many numbers to this many. The kernels check no bounds."""
        if not self.layers:
            return self.fallback_reason is not None
        joined = [inputs, *(layer.outputs for layer in self.layers)] == [
            *(each.inputs for each in self.layers),
            outputs,
        ]
        return joined and all(map(_is_sound, self.layers)) and isinstance(self.layers[-1], Dense | GRU | LSTM)

    def external_forward(self) -> "ExternalForward":
        """For a network without layers: what computes one lane's outputs in their place."""
        raise NotImplementedError

    def initial_weights(self, rng: np.random.Generator) -> Floats:
        """Columns of norm 1, or 0.01 in the last layer, and biases of zero. A linear policy is all zeros.

        Recurrent units begin with a range of time constants: a gate at one half would leave no trace of a cue for the
        search to work on.
        """
        weights = np.zeros(self.size, np.float32)
        for layer, arrays in zip(self.layers, self.by_layer(weights), strict=True):
            norm = 0.0 if len(self.layers) == 1 else _LAST_NORM if layer is self.layers[-1] else 1.0
            for array in arrays[: 2 if layer.memory else 1] if norm else []:
                columns = rng.standard_normal(array.shape).reshape(-1, array.shape[-1])
                array[...] = (columns * (norm / np.sqrt(np.square(columns).sum(axis=0)))).reshape(array.shape)
            if layer.memory:  # the second of its gates keeps an LSTM's state, and the first a GRU's
                keeping = arrays[2].reshape(-1, layer.outputs)[int(isinstance(layer, LSTM))]
                keeping[:] = np.linspace(0, math.log(_LONGEST_MEMORY), layer.outputs)
        return weights

    def tree(self) -> Tree:
        layers = [{"kind": type(layer).__name__, **dataclasses.asdict(layer)} for layer in self.layers]
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return fields | {"kind": type(self).__name__, "layers": layers}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        layers = [_LAYERS[layer["kind"]](**_fields(layer)) for layer in tree["layers"]]
        return cls(**_fields(tree | {"layers": layers}))

    @functools.cached_property
    def _free(self) -> NDArray[np.bool_]:
        assert self.fixed is not None
        return np.isnan(self.fixed)


class ExternalForward:
    """Stands in for the layers on one lane."""

    memory: object

    def load(self, complete: Floats) -> None:
        """Take the weights of the next episode."""

    def reset_memory(self) -> None:
        """Clear the memory."""

    def __call__(self, inputs: Floats) -> Floats:
        raise NotImplementedError


def split(vector: Floats, shapes: Sequence[Sequence[int]]) -> list[Floats]:
    """Views of the start of `vector`, one in each shape."""
    pieces = np.split(vector, np.cumsum([math.prod(shape) for shape in shapes], dtype=int))
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=False)]


def network_name(text: str) -> str:
    """The one spelling of a policy's name, such as `mlp:64,64` for `MLP: 64, 64`."""
    kind, _, rest = (part.strip() for part in text.partition(":"))
    if f"{kind.lower()}:" == KERAS:
        if not rest:
            raise UsageError("policy keras needs a model, as in keras:model.keras or keras:module:factory")
        return KERAS + rest
    if text.lower().endswith(".keras"):
        return KERAS + text
    kind, widths = _parse(text)
    return f"{kind}:{','.join(map(str, widths))}" if widths else kind


def build_network(name: str, inputs: int, outputs: int, settings: NetworkSettings) -> Network:
    """A linear, `mlp`, `gru` or `lstm` network."""
    kind, widths = _parse(name)
    layers: list[Layer] = []
    for width in widths:
        hidden = Dense(inputs, width, settings.activation, settings.bias) if kind == "mlp" else None
        layers.append(hidden or _RECURRENT[kind](inputs, width))
        inputs = width
    network = Network(name, (*layers, Dense(inputs, outputs, "linear", settings.bias)))
    check_size(name, network.size)
    return network


def check_size(name: str, size: int) -> None:
    if size > LARGEST_NETWORK:
        raise UsageError(f"policy {name} would have {size:,} parameters; the limit is {LARGEST_NETWORK:,}")


def _is_sound(layer: Layer) -> bool:
    sizes = [value for name, value in vars(layer).items() if name not in ("activation", "bias")]
    if not all(isinstance(size, int) and size > 0 for each in sizes for size in np.array(each, object).flat):
        return False
    if isinstance(layer, Convolution):
        counts = (math.prod(layer.image), math.prod(layer.result))
        return min(layer.result) > 0 and counts == (layer.inputs, layer.outputs)
    if isinstance(layer, Interleave):
        return layer.inputs == layer.outputs and not layer.inputs % (layer.frames * layer.depth)
    return True


def _fields(tree: Tree) -> Tree:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in tree.items() if key != "kind"}


def _parse(text: str) -> tuple[str, list[int]]:
    kind, colon, rest = (part.strip() for part in text.lower().partition(":"))
    if kind not in _WIDTHS:
        raise unknown("policy", kind, [*_WIDTHS, KERAS[:-1]])
    if not _WIDTHS[kind]:
        if rest:
            other = "a keras: model" if kind == CNN else f"mlp:{rest}"
            raise UsageError(f"policy {kind} has no layer widths, got {text!r}; use {kind} or {other}")
        return kind, []
    widths = re.split(r"\s*[,x ]\s*", (rest if colon else _WIDTHS[kind]).strip("[](), "))
    if len(widths) > MOST_LAYERS or not all(re.fullmatch("0*[1-9][0-9]{0,8}", width) for width in widths):
        raise UsageError(f"policy needs 1 to {MOST_LAYERS} positive widths, as in {kind}:64,64, got {text[:80]!r}")
    return kind, [int(width) for width in widths]
