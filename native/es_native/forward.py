"""The forward stage of a policy's step: from the lanes' `inputs` through the layers to their `outputs`."""

import math
from collections.abc import Callable
from typing import Any

from numba import types

from es_native.jit import intrinsic
from es_native.kernel_spec import KernelSpec
from es_native.lane_access import field_pointer, for_live_lanes
from es_native.layers import LayerBuffers
from es_native.registers import Pointer, padded


def forward_stage(spec: KernelSpec) -> Callable[..., Any]:
    """Make `forward(address, count)`, which a kernel calls to run the network on the live ones of `count` lanes.

    Each layer runs on all lanes before the next begins, so that one lane's work hides another's latency.
    """

    @intrinsic
    def forward(_: Any, address: Any, count: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
            address, count = values
            for index, layer in enumerate(spec.layers):
                with for_live_lanes(builder, spec.dtype, address, count) as lane:
                    layer.emit(_buffers_of_layer(builder, spec, lane, index))

        return types.void(types.intp, types.intp), emit

    return forward


def _buffers_of_layer(builder: Any, spec: KernelSpec, lane: Any, index: int) -> LayerBuffers:
    """The layers' weights, memories and hidden outputs each lie one after another in their field of the lane."""

    def field(name: str) -> Pointer:
        return field_pointer(builder, spec.dtype, lane, name)

    def input_of_layer(index: int) -> Pointer:
        if index == 0:
            return field("inputs")
        if index == len(spec.layers):
            return field("outputs")
        return field("hidden") + sum(padded(layer.outputs) for layer in spec.layers[: index - 1])

    earlier_layers = spec.layers[:index]
    offset = sum(layer.size for layer in earlier_layers)
    weights = []
    for shape in spec.layers[index].shapes:
        weights.append(field("weights") + offset)
        offset += math.prod(shape)
    return LayerBuffers(
        weights=weights,
        source=input_of_layer(index),
        target=input_of_layer(index + 1),
        memory=field("memory") + sum(layer.memory for layer in earlier_layers),
        scratch=field("scratch"),
    )
