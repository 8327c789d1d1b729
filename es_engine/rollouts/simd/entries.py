"""Reads the entries of a compiled model that may differ from lane to lane."""

from collections.abc import Collection
from typing import Any

import numpy as np

from es_native.physics.parameters import Parameter, Scalar


def read_entry(model: Any, varied: Collection[str], field: str, *index: int) -> Scalar:
    """A placeholder if the field is among `varied`, and else a float. A field varies by factors, so 0 stays 0."""
    values = getattr(model, field)
    if field in varied and values[index]:
        return Parameter(field, int(np.ravel_multi_index(index, values.shape)))
    return float(values[index])
