"""Numbers may come in any form that `float` takes, apart from text. A masked one is a failure."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_equal

import es_engine as es
from es_engine import validation

pytestmark = pytest.mark.filterwarnings("error")


class Quantity:
    def __init__(self, value):
        self.value = value

    def __float__(self):
        return float(self.value)


class TrackedTensor(Quantity):
    """Like a PyTorch tensor that tracks its gradient, it refuses to become an array."""

    def __array__(self, dtype=None, copy=None):
        raise RuntimeError("detach it first")

    def tolist(self):
        return self.value


FORMS = [Decimal, Fraction, Quantity, TrackedTensor, np.array, np.float16, np.ma.array]
WRAPPED = [lambda value: np.array([value]), lambda value: np.ma.array([[value]]), lambda value: [Decimal(value)]]
NOT_NUMBERS = ["1.5", b"1", np.str_("1"), 1j, np.complex128(1), None, np.datetime64(1, "s"), np.timedelta64(1), 10**400]


def state_after(fitness):
    optimizer = es.CMAES(np.zeros(3), population=4)
    optimizer.ask()
    optimizer.tell(fitness)
    return optimizer.state()


@pytest.mark.parametrize("form", FORMS + WRAPPED)
def test_a_value_may_have_any_form(form):
    assert validation.real_number("it", form(2.5)) == 2.5
    assert_equal(state_after([form(2.5), np.nan, 1, form(0.5)]), state_after([2.5, np.nan, 1, 0.5]))


@pytest.mark.parametrize("form", FORMS)
def test_so_may_the_start_and_the_options(form):
    optimizer = es.SNES([form(0.5), 1], sigma=form(0.25), bounds=(form(0.0), [form(2.0), 3]))
    assert_equal(optimizer.description(), es.SNES([0.5, 1], sigma=0.25, bounds=(0, [2, 3])).description())


@pytest.mark.parametrize(
    "fitness",
    [
        np.ma.array([5, -9999, 3, 4], mask=[0, 1, 0, 0]),
        np.ma.array([5, None, 3, 4], mask=[0, 1, 0, 0]),
        [5, np.ma.masked, 3, 4],
        np.array([5, np.ma.masked, 3, 4], dtype=object),
        [np.ma.masked_less([value], 0) for value in (5, -9999, 3, 4)],
        TrackedTensor([5, np.nan, 3, 4]),
    ],
    ids=range(6),
)
def test_a_masked_value_is_a_failure(fitness):
    assert_equal(state_after(fitness), state_after([5, np.nan, 3, 4]))


def test_a_masked_start_or_bound_is_refused():
    masked = np.ma.array([1.0, 2, 3], mask=[0, 1, 0])
    with pytest.raises(es.UsageError, match="x0"):
        es.CMAES(masked)
    with pytest.raises(es.UsageError, match="bounds"):
        es.CMAES(np.zeros(3), bounds=(0, masked))
    assert masked.data.tolist() == [1, 2, 3]


@pytest.mark.parametrize("value", NOT_NUMBERS, ids=range(len(NOT_NUMBERS)))
def test_what_is_no_real_number_is_refused(value):
    with pytest.raises(es.UsageError, match="it must be one real number"):
        validation.real_number("it", value)
    for fitness in ([1, 2, 3, value], np.array([1, 2, Fraction(3), value], dtype=object)):
        with pytest.raises(es.UsageError, match="real numbers"):
            state_after(fitness)
