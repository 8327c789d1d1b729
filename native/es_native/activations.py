"""Emits activation functions. `ACTIVATIONS` has them under Keras's names."""

from collections.abc import Callable, Sequence

from es_native.registers import Register

# tanh(x) = x P(x²) / Q(x²): a minimax fit on |x| <= 7.9, highest power first. In float32 its error is below 5e-7.
TANH_LIMIT = 7.9
TANH_P = (1.15236745e-05, 0.00295969058, 0.129336932, 1.0)
TANH_Q = (2.49001676e-07, 0.00023990282, 0.0238508745, 0.462669322, 1.0)


def linear(x: Register) -> Register:
    return x


def relu(x: Register) -> Register:
    return x.max(0.0)


def tanh(x: Register) -> Register:
    x = x.max(-TANH_LIMIT).min(TANH_LIMIT)
    square = x * x
    return x * _polynomial(TANH_P, square) / _polynomial(TANH_Q, square)


def sigmoid(x: Register) -> Register:
    return tanh(x * 0.5).fma(0.5, 0.5)


def _polynomial(coefficients: Sequence[float], x: Register) -> Register:
    """By Horner's rule."""
    value = x.full(coefficients[0])
    for coefficient in coefficients[1:]:
        value = value.fma(x, coefficient)
    return value


ACTIVATIONS: dict[str, Callable[[Register], Register]] = {
    "linear": linear,
    "tanh": tanh,
    "relu": relu,
    "sigmoid": sigmoid,
}
