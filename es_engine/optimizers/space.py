"""A space of named parameters, and the scaled coordinates in which an optimizer searches it.

A point has three forms:

    point         {"rate": 0.01, "cells": 30, "solver": "euler"}    what the user sees
    row           [0.01, 30, 1]                                     a number for each parameter; a choice is its index
    coordinates   [0.6, 0.48]                                       each range that is not fixed, scaled to [0, 1]

Choices have no order, so they have no coordinate: see categories.py.
"""

import functools
import operator
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from es_engine import validation
from es_engine.arrays import Array
from es_engine.errors import UsageError, unknown
from es_engine.forms import Form
from es_engine.optimizers.parameters import Choice, Integer, Parameter, Range, parameter_from
from es_engine.storage import Tree

MOST_PARAMETERS = 4096
Point = dict[str, Any]


class Space(Form):
    """Converts between the three forms of a point. It never changes."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        validation.whole("the number of parameters in a space", len(parameters), 1, MOST_PARAMETERS)
        self.parameters = {name: _checked(name, parameter) for name, parameter in parameters.items()}
        everything = list(self.parameters.values())
        self.choices = {column: each for column, each in enumerate(everything) if isinstance(each, Choice)}
        ranges = {column: each for column, each in enumerate(everything) if isinstance(each, Range)}
        free = {column: each for column, each in ranges.items() if each.low < each.high}
        self.has_start = any(each.start is not None for each in everything)
        self.is_fixed = not free and all(len(each.values) == 1 for each in self.choices.values())
        self._converters = [_converter(each) for each in everything]
        self._fixed_row = np.array([getattr(each, "low", 0) for each in everything], float)
        self._columns = np.array(list(free), np.intp)
        self._low = np.array([each.low for each in free.values()], float)
        self._high = np.array([each.high for each in free.values()], float)
        self._is_log = np.array([each.log for each in free.values()], bool)
        self._spacing = np.array([each.spacing or 0 for each in free.values()], float)
        self._has_log = bool(self._is_log.any())
        self._origin = self._warped(self._low)
        self._length = self._warped(self._high) - self._origin
        self._discrete = np.flatnonzero(self._spacing)
        # For each coordinate. An optimizer needs one at least, so a space of choices gets one that has no effect.
        self.is_real: Array = self._spacing == 0 if free else np.zeros(1, bool)
        self.has_discrete = bool(self.choices) or not self.is_real.all()

    @classmethod
    def from_tables(cls, tables: Mapping[str, Any]) -> "Space":
        """From the parameters' form in TOML."""
        return cls({name: parameter_from(name, table) for name, table in tables.items()})

    def tables(self) -> Tree:
        return {name: parameter.table() for name, parameter in self.parameters.items()}

    def bounds(self) -> dict[str, Array]:
        """Of the coordinates. A discrete one has none: `rows` reflects it, which gives the end values equal room."""
        if self.is_fixed:
            return {"lb": np.zeros(1), "ub": np.zeros(1)}
        return {"lb": np.where(self.is_real, 0, -np.inf), "ub": np.where(self.is_real, 1, np.inf)}

    def start_row(self) -> Array:
        """A parameter without a start begins in the middle of its range, or at its first choice."""
        row: Array = self.rows(np.full((1, len(self.is_real)), 0.5))[0]
        for column, parameter in enumerate(self.parameters.values()):
            if parameter.start is not None:
                row[column] = parameter.number_of("start", parameter.start)
        return row

    def start_coordinates(self) -> Array:
        """Without a start, an integer begins exactly in the middle too, which may be between two values."""
        coordinates = self.coordinates(self.start_row())
        everything = list(self.parameters.values())
        for index, column in enumerate(self._columns):
            if everything[column].start is None:
                coordinates[index] = 0.5
        return coordinates

    def coordinates(self, row: Array) -> Array:
        if not len(self._columns):
            return np.zeros(1)
        scaled: Array = (self._warped(row[self._columns]) - self._origin) / self._length
        return scaled.clip(0, 1)

    def reflected(self, coordinates: Array) -> Array:
        """A copy in which mirrors at 0 and 1 have brought the discrete coordinates between them."""
        return np.where(self.is_real, coordinates, 1 - np.abs(coordinates % 2 - 1))

    def rows(self, coordinates: Array) -> Array:
        """A row for each row of coordinates, with every choice at its first value."""
        scaled = self.reflected(coordinates)[:, : len(self._columns)]
        discrete = self._discrete
        values = self._origin + scaled * self._length
        if self._has_log:
            values[:, self._is_log] = np.exp(values[:, self._is_log])
        if len(discrete):
            low, spacing = self._low[discrete], self._spacing[discrete]
            values[:, discrete] = low + np.rint((values[:, discrete] - low) / spacing) * spacing
        rows = np.tile(self._fixed_row, (len(values), 1))
        rows[:, self._columns] = np.minimum(np.maximum(values, self._low), self._high)  # against rounding errors
        return rows

    def spacings(self, coordinates: Array) -> Array:
        """For each coordinate, the distance between neighbouring values at this point. It is 0 for a real one."""
        if not len(self._columns):
            return np.zeros(1)
        spacings = self._spacing.copy()
        if self._has_log:
            values = self.rows(coordinates[None])[0, self._columns]
            spacings[self._is_log] /= values[self._is_log]
        distances: Array = spacings / self._length
        return distances

    def point(self, row: Array) -> Point:
        return dict(zip(self.parameters, map(operator.call, self._converters, row.tolist()), strict=True))

    def batch(self, rows: Array) -> dict[str, Array]:
        """Several points as one dict, with an array for each parameter."""
        points = [self.point(row) for row in rows]
        columns = {}
        for name, parameter in self.parameters.items():
            values = [point[name] for point in points]
            kinds = {type(value) for value in parameter.values} if isinstance(parameter, Choice) else {float}
            is_plain = kinds <= {int, float} or kinds in ({str}, {bool})
            columns[name] = np.array(values) if is_plain else np.fromiter(values, object)
        return columns

    def row(self, point: Any) -> Array:
        """Check a user's point. It may leave out a parameter that is fixed or has a start."""
        if not isinstance(point, Mapping):
            raise UsageError(f"a point of this space is a dict of its parameters, got {validation.shown(point)}")
        for name in point:
            if name not in self.parameters:
                raise unknown("parameter", name, self.parameters)
        row = self.start_row()
        for column, (name, parameter) in enumerate(self.parameters.items()):
            if name in point:
                row[column] = parameter.number_of(f"{name} of an injected point", point[name])
            elif parameter.start is None and not _is_fixed(parameter):
                raise UsageError(f"the point {validation.shown(point)} lacks {name}")
        return row

    def _warped(self, values: Array) -> Array:
        return np.log(values, out=values.copy(), where=self._is_log)


def is_space(x0: Any) -> bool:
    """Whether x0 is meant as a space. Any other dict is a tree of arrays."""
    return isinstance(x0, Mapping) and (not x0 or any(isinstance(each, Parameter) for each in x0.values()))


def _checked(name: Any, parameter: Any) -> Parameter:
    if not isinstance(name, str) or not name:
        raise UsageError(f"the name of a parameter must be a string, got {validation.shown(name)}")
    if not isinstance(parameter, Parameter):
        raise UsageError(
            f"parameter {name} must be an es.Real, es.Integer or es.Choice, such as es.Real(0, 1), "
            f"got {validation.shown(parameter)}; es.Choice(value) fixes a parameter"
        )
    return parameter


def _is_fixed(parameter: Parameter) -> bool:
    return len(parameter.values) == 1 if isinstance(parameter, Choice) else parameter.low == parameter.high


def _converter(parameter: Parameter) -> Callable[[float], Any]:
    """The function from a parameter's number in a row to its value."""
    if isinstance(parameter, Choice):
        return functools.partial(_chosen, parameter)
    if isinstance(parameter, Integer):
        return int
    return float if parameter.step is None else functools.partial(_on_grid, parameter, parameter.step)


def _chosen(parameter: Choice, index: float) -> Any:
    return parameter.values[int(index)]


def _on_grid(parameter: Range, step: float, number: float) -> float:
    """In decimal arithmetic, three steps of 0.1 are 0.3. The last step ends exactly on the range's end."""
    if parameter.high - number < step / 2:
        return parameter.high
    return float(Decimal(repr(parameter.low)) + round((number - parameter.low) / step) * Decimal(repr(step)))
