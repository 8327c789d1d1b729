"""The checks of users' values, and how an annotation chooses one."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import pytest
from annotated_types import Ge, Gt, Interval

from es_engine import validation
from es_engine.errors import UsageError


@dataclass(frozen=True)
class Example:
    count: Annotated[int, Interval(ge=1, le=10**18)] = 1
    fraction: Annotated[float, Interval(ge=0, le=1)] = 0.5
    rate: Annotated[float, validation.positive] = 0.1
    clip: Annotated[float, Gt(0)] = 1.0
    wait: Annotated[float, Ge(0)] = 0.0
    noise: Literal["ou", "gaussian"] = "ou"
    explore: bool = True
    name: str = ""
    horizon: Annotated[int, Interval(ge=1, le=9)] | None = None
    every: Annotated[int, Interval(ge=0, le=9)] | Literal["auto"] = "auto"
    reward_clip: tuple[float, float] = (-1.0, 1.0)
    anything: Any = None

    def __post_init__(self):
        validation.check_fields(self, prefix="example.")


@pytest.mark.parametrize(
    ("name", "given", "plain"),
    [
        ("count", 1e6, 1_000_000),
        ("count", np.int32(3), 3),
        ("fraction", 1, 1.0),
        ("rate", np.float32(0.5), 0.5),
        ("clip", math.inf, math.inf),
        ("wait", 0, 0.0),
        ("noise", "Gaussian", "gaussian"),
        ("explore", 0, False),
        ("horizon", None, None),
        ("horizon", 2.0, 2),
        ("every", "AUTO", "auto"),
        ("every", 0, 0),
        ("reward_clip", 2, (-2.0, 2.0)),
        ("reward_clip", [0, math.inf], (0.0, math.inf)),
        ("reward_clip", None, (-math.inf, math.inf)),
        ("anything", [1], [1]),
    ],
)
def test_a_field_is_stored_in_its_plain_form(name, given, plain):
    assert repr(getattr(Example(**{name: given}), name)) == repr(plain)


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("count", 0, r"example.count must be a whole number from 1 to 1e\+18, got 0"),
        ("count", 1.5, "whole number"),
        ("count", True, "whole number"),
        ("count", None, "whole number"),
        ("fraction", math.nan, "from 0 to 1, got nan"),
        ("rate", 0, r"above 0 and at most 1e\+30, got 0"),
        ("clip", 0, "above 0, got 0"),
        ("clip", 10**400, "above 0"),
        ("wait", -1, "from 0 to inf"),
        ("noise", "gausian", "did you mean 'gaussian'"),
        ("explore", "no", "True or False"),
        ("name", 3, "must be a string"),
        ("horizon", 0, "from 1 to 9"),
        ("every", "often", "from 0 to 9"),
        ("reward_clip", 0, "above 0"),
        ("reward_clip", (1, 0), "low below high"),
        ("reward_clip", (1, 2, 3), r"\(low, high\)"),
    ],
)
def test_a_bad_field_is_named_with_what_was_expected(name, given, message):
    with pytest.raises(UsageError, match=message):
        Example(**{name: given})


def test_an_annotation_without_a_check_is_the_programmers_mistake():
    with pytest.raises(TypeError, match="no check is known for sizes"):
        validation.checked("sizes", [1], list[int])
