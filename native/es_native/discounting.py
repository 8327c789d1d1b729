"""Discounted sums along trajectories that are stored one after another."""

import numpy as np
from numpy.typing import NDArray

from es_native.arrays import Float64Array
from es_native.jit import kernel


@kernel(allocates=False)
def discount(terms: Float64Array, ends: NDArray[np.bool_], factor: float) -> None:
    """Replace each term by the discounted sum from there to the end of its trajectory.

    `ends` is true at the last term of each trajectory.
    """
    for k in range(len(terms) - 2, -1, -1):
        if not ends[k]:
            terms[k] += factor * terms[k + 1]
