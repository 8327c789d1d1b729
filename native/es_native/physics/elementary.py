"""Functions of one number, from the basic operations alone. A maths library would differ from machine to machine."""

import math
from typing import Any

from es_native.physics.tracing import Kind, TracedValue, multiply_add, narrow, nearest_integer, sqrt, where

_SERIES_TERMS = {Kind.SINGLE: 6, Kind.DOUBLE: 11}  # so many terms of Taylor's series are exact to rounding at π/2
_FRACTION_BITS = {Kind.SINGLE: 24, Kind.DOUBLE: 48}


def maximum(x: Any, low: Any) -> Any:
    """The larger of the two. A NaN becomes `low`."""
    return where(x > low, x, low)


def minimum(x: Any, high: Any) -> Any:
    """The smaller of the two. A NaN becomes `high`."""
    return where(x < high, x, high)


def clip(x: Any, low: float, high: float) -> Any:
    if low == high:
        return low
    if low > -math.inf:
        x = maximum(x, low)
    if high < math.inf:
        x = minimum(x, high)
    return x


def sine_and_cosine(angle: TracedValue) -> tuple[TracedValue, TracedValue]:
    """Both follow from those of half the angle, which lies within ±π/2 once whole turns are taken off."""
    turns = nearest_integer(angle / math.tau)
    half = narrow(0.5 * angle - math.pi * turns)
    sinc, cosine = sinc_and_cosine(half * half)
    sine = sinc * half
    twice_sine = sine + sine
    return twice_sine * cosine, 1 - twice_sine * sine


def sinc_and_cosine(square: TracedValue) -> tuple[TracedValue, TracedValue]:
    """sin(x) / x and cos(x), given x², for |x| up to π/2."""
    terms = _SERIES_TERMS[square.kind]
    sinc = polynomial([(-1) ** k / math.factorial(2 * k + 1) for k in range(terms)], square)
    cosine = polynomial([(-1) ** k / math.factorial(2 * k) for k in range(terms + 1)], square)
    return sinc, cosine


def power(x: Any, exponent: float) -> Any:
    """x ** exponent for x from 0 to 1. Each binary digit of the exponent stands for a square or a square root."""
    if not isinstance(x, TracedValue):
        return abs(x) ** exponent
    result: Any = 1.0
    whole, fraction = divmod(exponent, 1)
    square = x
    while whole:
        whole, digit = divmod(whole, 2)
        if digit:
            result = result * square
        square = square * square
    root = x
    for _ in range(_FRACTION_BITS[x.kind]):
        if not fraction:
            break
        digit, fraction = divmod(2 * fraction, 1)
        root = sqrt(root)
        if digit:
            result = result * root
    return result


def polynomial(coefficients: list[float], x: TracedValue) -> TracedValue:
    """By Horner's rule. The constant term comes first."""
    total = multiply_add(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = multiply_add(total, x, coefficient)
    return total
