"""Candidates from a centre and windows of the noise table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_native.jit import kernel


@kernel
def perturb(
    centre: NDArray[Any],
    scale: NDArray[Any],
    table: NDArray[np.float32],
    offsets: NDArray[np.int64],
    mirrored: bool,
    start: int,
    out: NDArray[Any],
) -> None:
    """Write candidates `start`, `start` + 1, ... into the rows of `out`: centre ± scale * table[offset:].

    `scale` has the centre's type, and one entry or one a parameter. Mirrored candidates 2k and 2k + 1 share offset k.
    """
    size = len(centre)
    for row in range(len(out)):
        index = start + row
        noise = table[offsets[index // 2 if mirrored else index] :]
        sign = np.float32(-1.0 if mirrored and index % 2 else 1.0)
        candidate = out[row]
        if len(scale) == 1:
            step = sign * scale[0]
            for j in range(size):
                candidate[j] = centre[j] + step * noise[j]
        else:
            for j in range(size):
                candidate[j] = centre[j] + sign * scale[j] * noise[j]
