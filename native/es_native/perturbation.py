"""Candidates from a centre and windows of the noise table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_native.arrays import Float32Array, Int64Array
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
