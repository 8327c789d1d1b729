"""Networks by name, and their first weights."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from es_engine.errors import UsageError, unknown
from es_engine.storage import Tree
from es_native.layers import GRU, LSTM, Dense, Layer

LARGEST_NETWORK = 100_000_000
MOST_LAYERS = 64
_LAST_NORM = 0.01
_RECURRENT: dict[str, type[Layer]] = {"gru": GRU, "lstm": LSTM}
_WIDTHS = {"linear": "", "mlp": "64,64", "gru": "32", "lstm": "32"}  # for a name without any
_LAYERS = {kind.__name__: kind for kind in (Dense, GRU, LSTM)}


@dataclass(frozen=True)
class NetworkSettings:
    """The settings under [network]."""

    activation: Literal["tanh", "relu", "sigmoid"] = "tanh"
    bias: bool = True


@dataclass(frozen=True)
class Network:
    """Layers that the kernels run."""

    name: str
    layers: tuple[Layer, ...]

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers)

    def initial_weights(self, rng: np.random.Generator) -> NDArray[np.float32]:
        """Columns of norm 1, or 0.01 in the last layer, and biases of zero. A linear policy is all zeros."""
        arrays = []
        for layer in self.layers:
            norm = 0.0 if len(self.layers) == 1 else _LAST_NORM if layer is self.layers[-1] else 1.0
            for place, shape in enumerate(layer.shapes):
                array = np.zeros(shape)
                if norm and place < (1 if isinstance(layer, Dense) else 2):
                    array = rng.standard_normal(shape)
                    array *= norm / np.sqrt(np.square(array).sum(axis=0))
                arrays.append(array.ravel())
        return np.concatenate(arrays, dtype=np.float32)

    def tree(self) -> Tree:
        layers = [{"kind": type(layer).__name__, **dataclasses.asdict(layer)} for layer in self.layers]
        return {"name": self.name, "layers": layers}


def network_from_tree(tree: Tree) -> Network:
    layers = [_LAYERS[layer["kind"]](**{k: v for k, v in layer.items() if k != "kind"}) for layer in tree["layers"]]
    return Network(tree["name"], tuple(layers))


def network_name(text: str) -> str:
    """The one spelling of a policy's name, such as `mlp:64,64` for `MLP: 64, 64`."""
    kind, widths = _parse(text)
    return f"{kind}:{','.join(map(str, widths))}" if widths else kind


def build_network(name: str, inputs: int, outputs: int, settings: NetworkSettings) -> Network:
    kind, widths = _parse(name)
    layers: list[Layer] = []
    for width in widths:
        hidden = Dense(inputs, width, settings.activation, settings.bias) if kind == "mlp" else None
        layers.append(hidden or _RECURRENT[kind](inputs, width))
        inputs = width
    network = Network(name, (*layers, Dense(inputs, outputs, "linear", settings.bias)))
    if network.size > LARGEST_NETWORK:
        raise UsageError(f"policy {name} would have {network.size:,} parameters; the limit is {LARGEST_NETWORK:,}")
    return network


def _parse(text: str) -> tuple[str, list[int]]:
    kind, colon, rest = (part.strip() for part in text.lower().partition(":"))
    if kind not in _WIDTHS:
        raise unknown("policy", kind, _WIDTHS)
    if kind == "linear":
        if rest:
            raise UsageError(f"policy linear has no layer widths, got {text!r}; use linear or mlp:{rest}")
        return kind, []
    widths = re.split(r"\s*[,x ]\s*", (rest if colon else _WIDTHS[kind]).strip("[](), "))
    if len(widths) > MOST_LAYERS or not all(re.fullmatch("0*[1-9][0-9]{0,8}", width) for width in widths):
        raise UsageError(f"policy needs 1 to {MOST_LAYERS} positive widths, as in {kind}:64,64, got {text[:80]!r}")
    return kind, [int(width) for width in widths]
