"""Adam's update in one pass over its arrays."""

import math

import numpy as np
from numpy.typing import NDArray

from es_native.jit import kernel

Vector = NDArray[np.float64]


@kernel
def adam_step(
    gradient: Vector, first: Vector, second: Vector, beta1: float, beta2: float, epsilon: float, rate: float
) -> None:
    """Update both moments, and replace `gradient` by the step. `rate` includes the bias correction."""
    for j in range(len(gradient)):
        m = beta1 * first[j] + (1 - beta1) * gradient[j]
        v = beta2 * second[j] + (1 - beta2) * gradient[j] * gradient[j]
        first[j] = m
        second[j] = v
        gradient[j] = rate * m / (math.sqrt(v) + epsilon)
