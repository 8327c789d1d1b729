"""Sine and cosine together, without a branch or a call, so that the processor can overlap several episodes."""

import math

import numpy as np

from es_native.jit import part

_QUARTER_TURN_REST = 6.123233995736766e-17  # π/2 minus its nearest float64
# Taylor series in x², highest power first. On |x| <= π/4 the next terms are below 1e-16.
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(7, -1, -1))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(8, -1, -1))


@part(fastmath={"contract"})
def sincos(angle: float) -> tuple[float, float]:
    # Take off whole quarter turns, which leaves |x| <= π/4.
    quarters = np.rint(angle * (2 / math.pi))
    x = angle - quarters * (math.pi / 2) - quarters * _QUARTER_TURN_REST
    square = x * x
    sine = _SINE[0]
    for k in range(1, len(_SINE)):
        sine = sine * square + _SINE[k]
    cosine = _COSINE[0]
    for k in range(1, len(_COSINE)):
        cosine = cosine * square + _COSINE[k]
    sine *= x

    # Put the quarter turns back: an odd one swaps sine and cosine, and two change both signs. This is arithmetic and
    # not an `if`, because the processor could not predict the branch.
    turns = np.int64(quarters)
    odd = float(turns & 1)
    sign = float(1 - (turns & 2))
    turned_sine = sign * (sine * (1 - odd) + cosine * odd)
    turned_cosine = sign * (cosine * (1 - odd) - sine * odd)
    return turned_sine, turned_cosine
