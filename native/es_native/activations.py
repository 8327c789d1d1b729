"""Activation functions on vectors, under Keras's names."""

from collections.abc import Callable, Sequence

from es_native.vectors import Vector

# tanh(x) = x P(x²) / Q(x²): a minimax fit on |x| <= 7.9, highest power first. In float32 its error is below 5e-7.
_TANH_REACH = 7.9
_TANH_P = (1.15236745e-05, 0.00295969058, 0.129336932, 1.0)
_TANH_Q = (2.49001676e-07, 0.00023990282, 0.0238508745, 0.462669322, 1.0)


def tanh(x: Vector) -> Vector:
    x = x.at_least(-_TANH_REACH).at_most(_TANH_REACH)
    square = x * x
    return x * _polynomial(_TANH_P, square) / _polynomial(_TANH_Q, square)


def sigmoid(x: Vector) -> Vector:
    return tanh(x * 0.5).times_plus(0.5, 0.5)


def _polynomial(coefficients: Sequence[float], x: Vector) -> Vector:
    value = x.full(coefficients[0])
    for coefficient in coefficients[1:]:
        value = value.times_plus(x, coefficient)
    return value


ACTIVATIONS: dict[str, Callable[[Vector], Vector]] = {
    "linear": lambda x: x,
    "tanh": tanh,
    "relu": lambda x: x.at_least(0.0),
    "sigmoid": sigmoid,
}
