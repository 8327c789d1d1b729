"""The memory layout of a lane. A lane is one NumPy record with all that one running episode needs of its policy."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_native.addresses import CACHE_LINE, aligned_zeros
from es_native.layers import Layer
from es_native.registers import WIDTH, padded

# These follow the arrays.
_SCALARS = {
    "live": "i8",  # 1 while an episode is running
    "episode": "i8",  # its row in the episode loop's tables
    "steps": "i8",  # the number of observations so far
    "failure": "i8",  # a `Failure`
    "total": "f8",  # the return so far
    "fitness": "f8",  # the same, of the clipped rewards
    "clip": "f8",  # the filter's bound on each input
    "noise": "f8",  # the std of the action noise
    "noise_stream": "(1,)i8",  # the state of the random stream for that noise
    "task_stream": "(1,)i8",  # the state of the task's random stream
}


def lane_dtype(
    layers: Sequence[Layer], *, inputs: int, measured_inputs: int, outputs: int, actions: int
) -> np.dtype[Any]:
    """The record of a lane. Each of its arrays begins on a cache line, and is padded to whole vectors."""
    arrays = {
        "weights": ("f4", sum(layer.size for layer in layers)),
        "inputs": ("f4", inputs),  # the observation after the filter
        "hidden": ("f4", sum(padded(layer.outputs) for layer in layers[:-1])),
        "outputs": ("f4", outputs),
        "memory": ("f4", sum(layer.memory for layer in layers)),
        "scratch": ("f4", max((layer.scratch for layer in layers), default=0)),
        "action": ("f8", actions),
        "observation": ("f8", inputs),
        # The filter: inputs = (observation - mean) * gain.
        "mean": ("f8", inputs),
        "gain": ("f8", inputs),
        # The episode's running sums, and the moments that they give at its end; see `es_native.moments`.
        "origin": ("f8", measured_inputs),
        "unit": ("f8", measured_inputs),
        "sums": ("f8", measured_inputs),
        "squares": ("f8", measured_inputs),
        "moments": ("f8", 1 + 2 * measured_inputs),
    }
    formats: list[np.dtype[Any]] = []
    offsets = []
    end = 0
    for name, (element, length) in arrays.items():
        formats.append(np.dtype((element, (max(1, length),))))
        offsets.append(end)
        overrun = WIDTH - 1 if name == "weights" else 0  # the load of a vector may begin at the last weight
        end += padded(length + overrun) * np.dtype(element).itemsize
    for scalar in _SCALARS.values():
        formats.append(np.dtype(scalar))
        offsets.append(end)
        end += np.dtype(scalar).itemsize

    cache_lines = math.ceil(end / CACHE_LINE)
    if cache_lines % 2 == 0:
        cache_lines += 1  # with an odd number, the same field of neighbouring lanes falls into different cache sets
    names = [*arrays, *_SCALARS]
    size = cache_lines * CACHE_LINE
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size, "aligned": True})


def allocate_lanes(dtype: np.dtype[Any], count: int) -> NDArray[Any]:
    """Zeroed lanes that begin on a cache line."""
    return aligned_zeros(count * dtype.itemsize).view(dtype)
