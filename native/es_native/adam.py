"""Adam's update in one pass over its arrays."""

import math

from es_native.arrays import Float64Array
from es_native.jit import kernel


@kernel
def adam_step(
    gradient: Float64Array,
    first_moment: Float64Array,
    second_moment: Float64Array,
    beta1: float,
    beta2: float,
    epsilon: float,
    rate: float,
) -> None:
    """Update both moments, and replace `gradient` by the step. `rate` includes the bias correction."""
    for j in range(len(gradient)):
        m = beta1 * first_moment[j] + (1 - beta1) * gradient[j]
        v = beta2 * second_moment[j] + (1 - beta2) * gradient[j] * gradient[j]
        first_moment[j] = m
        second_moment[j] = v
        gradient[j] = rate * m / (math.sqrt(v) + epsilon)
