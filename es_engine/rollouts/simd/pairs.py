"""Which geoms of a compiled model can touch, and the parameters of each such pair.

The rules are in MuJoCo's manual, under "Collision detection" and "Contact parameters".
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_LEAST_FRICTION = 1e-5  # MuJoCo's mjMINMU
_LEAST_WEIGHT = 1e-15  # mjMINVAL
_FRICTION_RULES = (max, lambda a, b: math.sqrt(a * b), min)  # by the option `fricmix`
_SERIES = 1  # of the option `solmix`


class ContactParameters(NamedTuple):
    condim: int
    friction: float
    solref: Array
    solimp: Array


def colliding_geoms(model: Any) -> Iterator[tuple[int, int]]:
    """Each pair once, in MuJoCo's order of the geoms' types."""
    welds = model.body_weldid[model.geom_bodyid]  # a body without joints counts as its parent
    parents = model.body_weldid[model.body_parentid[welds]]
    excluded = set(model.exclude_signature.tolist())
    for first in range(model.ngeom):
        meets = (model.geom_contype[first] & model.geom_conaffinity) | (
            model.geom_conaffinity[first] & model.geom_contype
        )
        both_move = (welds[first] != 0) & (welds != 0)
        adjacent = both_move & ((parents == welds[first]) | (parents[first] == welds))
        for second in np.flatnonzero((meets != 0) & (welds != welds[first]) & ~adjacent).tolist():
            low, high = sorted(model.geom_bodyid[[first, second]].tolist())
            if second > first and (low << 16) + high not in excluded:
                yield (first, second) if model.geom_type[first] <= model.geom_type[second] else (second, first)


def pair_parameters(model: Any, first: int, second: int) -> ContactParameters:
    if model.geom_priority[first] != model.geom_priority[second]:
        return _own_parameters(model, max(first, second, key=lambda geom: model.geom_priority[geom]))
    a, b = _own_parameters(model, first), _own_parameters(model, second)
    condim = max(a.condim, b.condim)
    friction = _FRICTION_RULES[getattr(model.opt, "fricmix", 0)](a.friction, b.friction)
    if getattr(model.opt, "solmix", 0) == _SERIES:
        return ContactParameters(
            condim, friction, _solref_in_series(a.solref, b.solref), _solimp_in_series(a.solimp, b.solimp)
        )

    share = 0.5
    if hasattr(model, "geom_solmix"):  # before MuJoCo 4.1, each geom had a weight
        weights = np.maximum(model.geom_solmix[[first, second]], _LEAST_WEIGHT)
        share = weights[0] / weights.sum()
    solimp = share * a.solimp + (1 - share) * b.solimp
    if a.solref[0] > 0 and b.solref[0] > 0:
        return ContactParameters(condim, friction, share * a.solref + (1 - share) * b.solref, solimp)
    return ContactParameters(condim, friction, np.minimum(a.solref, b.solref), solimp)


def _own_parameters(model: Any, geom: int) -> ContactParameters:
    friction = max(float(model.geom_friction[geom, 0]), _LEAST_FRICTION)
    return ContactParameters(int(model.geom_condim[geom]), friction, model.geom_solref[geom], model.geom_solimp[geom])


def _solref_in_series(a: Array, b: Array) -> Array:
    (k_a, b_a), (k_b, b_b) = _stiffness_and_damping(a), _stiffness_and_damping(b)
    if not k_a and not k_b:
        return np.array([0.0, -_harmonic_mean(b_a, b_b)])
    if not k_a or not k_b:
        return np.array([0.0, -(b_b if k_a else b_a)])
    stiffness = _harmonic_mean(k_a, k_b)
    damping = math.sqrt(stiffness) * (k_b * b_a / math.sqrt(k_a) + k_a * b_b / math.sqrt(k_b)) / (k_a + k_b)
    if a[0] > 0 and b[0] > 0:
        return np.array([2 / damping, damping / (2 * math.sqrt(stiffness))])
    return np.array([-stiffness, -damping])


def _solimp_in_series(a: Array, b: Array) -> Array:
    solimp: Array = (a + b) / 2
    solimp[:2] = _harmonic_mean(a[0], b[0]), _harmonic_mean(a[1], b[1])
    return solimp


def _stiffness_and_damping(solref: Array) -> tuple[float, float]:
    if solref[0] > 0:
        return (solref[0] * solref[1]) ** -2, 2 / solref[0]
    return -solref[0], -solref[1]


def _harmonic_mean(a: float, b: float) -> float:
    return 2 * a * b / (a + b) if a and b else 0.0
