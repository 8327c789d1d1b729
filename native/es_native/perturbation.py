"""Candidates from a centre and windows of the noise table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_native.arrays import Float32Array, Float64Array, Int64Array
from es_native.jit import kernel


@kernel
def perturb(
    centre: NDArray[Any],
    scale: NDArray[Any],
    table: Float32Array,
    offsets: Int64Array,
    mirrored: bool,
    start: int,
    out: NDArray[Any],
) -> None:
    """Write candidates `start`, `start` + 1, ... into the rows of `out`: centre ± scale * table[offset:].

    `scale` has the centre's type, and either one entry or one for each parameter. If the candidates are `mirrored`,
    2k and 2k + 1 both use offset k, with opposite signs.
    """
    size = len(centre)
    for row in range(len(out)):
        index = start + row
        direction = index // 2 if mirrored else index
        is_negative = mirrored and index % 2 == 1
        sign = np.float32(-1.0 if is_negative else 1.0)
        noise = table[offsets[direction] :]
        candidate = out[row]
        if len(scale) == 1:
            step = sign * scale[0]
            for j in range(size):
                candidate[j] = centre[j] + step * noise[j]
        else:
            for j in range(size):
                candidate[j] = centre[j] + sign * scale[j] * noise[j]


@kernel(fastmath={"reassoc"})
def stretch(directions: NDArray[Any], rates: Float64Array, vector: Float64Array) -> None:
    """For each direction m and its rate c in turn: vector = (1 - c) vector + c m (m · vector). This is in place."""
    size = len(vector)
    for i in range(len(directions)):
        direction = directions[i]
        product = 0.0
        for j in range(size):
            product += direction[j] * vector[j]
        kept = 1 - rates[i]
        added = rates[i] * product
        for j in range(size):
            vector[j] = kept * vector[j] + added * direction[j]
