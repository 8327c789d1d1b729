"""Sine and cosine together, without a branch or a call, so that the processor can overlap several episodes."""

import math

import numpy as np

from es_native.jit import part

_QUARTER_TURN_REST = 6.123233995736766e-17  # π/2 less its nearest float64
# Taylor series in x², highest power first. On |x| <= π/4 the next terms are below 1e-16.
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(7, -1, -1))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(8, -1, -1))


@part(fastmath={"contract"})
def sincos(angle: float) -> tuple[float, float]:
    quarters = np.rint(angle * (2 / math.pi))
    x = angle - quarters * (math.pi / 2) - quarters * _QUARTER_TURN_REST
    square = x * x
    sine, cosine = _SINE[0], _COSINE[0]
    for k in range(1, len(_SINE)):
        sine = sine * square + _SINE[k]
    for k in range(1, len(_COSINE)):
        cosine = cosine * square + _COSINE[k]
    sine *= x
    turn = np.int64(quarters)
    odd = float(turn & 1)  # as arithmetic: a branch here could not be predicted
    sign = float(1 - (turn & 2))
    return sign * (sine * (1 - odd) + cosine * odd), sign * (cosine * (1 - odd) - sine * odd)
