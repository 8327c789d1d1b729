"""Discounted sums along trajectories that lie end to end."""

import numpy as np
from numpy.typing import NDArray

from es_native.jit import kernel


@kernel(_nrt=False)
def discount(terms: NDArray[np.float64], ends: NDArray[np.bool_], factor: float) -> None:
    """Add to each term `factor` times the sum that follows it, except where `ends` marks a trajectory's last."""
    for k in range(len(terms) - 2, -1, -1):
        if not ends[k]:
            terms[k] += factor * terms[k + 1]
