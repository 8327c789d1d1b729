"""Which geoms of a compiled model can touch, and the parameters of each such pair.

The rules are in MuJoCo's manual, under "Collision detection" and "Contact parameters".
"""

import itertools
import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from es_engine.arrays import Array
from es_engine.rollouts.simd.entries import read_entry
from es_engine.rollouts.simd.flags import is_disabled
from es_native.physics.parameters import Scalar, combined

_LEAST_FRICTION = 1e-5  # MuJoCo's mjMINMU
_LEAST_WEIGHT = 1e-15  # mjMINVAL
_WORLD = 0  # the index of the world body
_BODY_BITS = 16  # an entry of `exclude_signature` holds two indices of bodies

# The values of the options `fricmix` and `solmix` that are implemented. A MuJoCo without these options has the first.
_FRICTION_RULES = ("maximum", "geometric mean", "minimum")
_AVERAGE, _SERIES = range(2)


class ContactParameters(NamedTuple):
    """The parameters of a geom or of a pair, under MuJoCo's names."""

    condim: int
    friction: tuple[Scalar, ...]  # along each of the two tangents
    solref: Array
    solimp: Array
    margin: float


def colliding_geoms(model: Any) -> Iterator[tuple[int, int]]:
    """Each pair that can touch. The geom whose type MuJoCo lists first comes first, so a plane does."""
    if is_disabled(model, "contact"):
        return
    explicit = _explicit_pairs(model)
    welds = model.body_weldid[model.geom_bodyid]
    named = [(int(model.pair_geom1[index]), int(model.pair_geom2[index])) for index in explicit.values()]
    automatic = (geoms for geoms in _automatic_pairs(model) if frozenset(geoms) not in explicit)
    for first, second in itertools.chain(named, automatic):
        if welds[first] == welds[second]:  # they move as one
            continue
        if model.geom_type[first] <= model.geom_type[second]:
            yield first, second
        else:
            yield second, first


def has_known_mixing_rules(options: Any) -> bool:
    """Whether `pair_parameters` implements the rules that a model's options choose."""
    return _friction_rule(options) < len(_FRICTION_RULES) and _softness_rule(options) <= _SERIES


def pair_parameters(model: Any, first: int, second: int, varied: Collection[str] = ()) -> ContactParameters:
    """Those of an explicit pair, or of the geom with the higher priority, or else a mix of both geoms'."""
    index = _explicit_pairs(model).get(frozenset((first, second)))
    if index is not None:
        return _explicit_parameters(model, varied, index)
    a = _own_parameters(model, varied, first)
    b = _own_parameters(model, varied, second)
    margin = a.margin + b.margin
    if model.geom_priority[first] > model.geom_priority[second]:
        return a._replace(margin=margin)
    if model.geom_priority[first] < model.geom_priority[second]:
        return b._replace(margin=margin)

    if _softness_rule(model.opt) == _SERIES:
        solref = _solref_in_series(a.solref, b.solref)
        solimp = _solimp_in_series(a.solimp, b.solimp)
    else:
        fraction = _fraction_of_first(model, first, second)
        solimp = fraction * a.solimp + (1 - fraction) * b.solimp
        if a.solref[0] > 0 and b.solref[0] > 0:
            solref = fraction * a.solref + (1 - fraction) * b.solref
        else:
            solref = np.minimum(a.solref, b.solref)
    friction = combined(_FRICTION_RULES[_friction_rule(model.opt)], a.friction[0], b.friction[0])
    return ContactParameters(max(a.condim, b.condim), (friction, friction), solref, solimp, margin)


def _explicit_pairs(model: Any) -> dict[frozenset[int], int]:
    """The index of each `<pair>`, by its geoms."""
    pairs = zip(model.pair_geom1.tolist(), model.pair_geom2.tolist(), strict=True)
    return {frozenset(geoms): index for index, geoms in enumerate(pairs)}


def _automatic_pairs(model: Any) -> Iterator[tuple[int, int]]:
    """The geoms that pass the filters of `contype`, of parent and child, and of `<exclude>`."""
    welds = model.body_weldid[model.geom_bodyid]  # a body without joints counts as its parent
    parents = model.body_weldid[model.body_parentid[welds]]
    excluded = set(model.exclude_signature.tolist())
    for first in range(model.ngeom):
        # Each of these has an entry for every geom.
        accepts_first = model.geom_contype[first] & model.geom_conaffinity
        first_accepts = model.geom_conaffinity[first] & model.geom_contype
        can_touch = ((accepts_first | first_accepts) != 0) & (welds != welds[first])
        if not is_disabled(model, "filterparent"):
            both_move = (welds[first] != _WORLD) & (welds != _WORLD)
            is_parent_or_child = (parents == welds[first]) | (parents[first] == welds)
            can_touch &= ~(both_move & is_parent_or_child)

        for second in np.flatnonzero(can_touch).tolist():
            if first < second and _exclude_signature(model, first, second) not in excluded:
                yield first, second


def _exclude_signature(model: Any, first: int, second: int) -> int:
    low, high = sorted(model.geom_bodyid[[first, second]].tolist())
    return int((low << _BODY_BITS) + high)


def _friction_rule(options: Any) -> int:
    return getattr(options, "fricmix", 0)


def _softness_rule(options: Any) -> int:
    return getattr(options, "solmix", _AVERAGE)


def _fraction_of_first(model: Any, first: int, second: int) -> float:
    """The first geom's part in an average. Only MuJoCo before 4.1 gives each geom a weight."""
    if not hasattr(model, "geom_solmix"):
        return 0.5
    weights = np.maximum(model.geom_solmix[[first, second]], _LEAST_WEIGHT)
    return float(weights[0] / weights.sum())


def _own_parameters(model: Any, varied: Collection[str], geom: int) -> ContactParameters:
    friction = _friction(model, varied, "geom_friction", geom, 0)
    return ContactParameters(
        condim=int(model.geom_condim[geom]),
        friction=(friction, friction),
        solref=model.geom_solref[geom],
        solimp=model.geom_solimp[geom],
        margin=float(model.geom_margin[geom]),
    )


def _explicit_parameters(model: Any, varied: Collection[str], pair: int) -> ContactParameters:
    """`solreffriction` is left out, as it acts only in the elliptic cone."""
    return ContactParameters(
        condim=int(model.pair_dim[pair]),
        friction=tuple(_friction(model, varied, "pair_friction", pair, tangent) for tangent in range(2)),
        solref=model.pair_solref[pair],
        solimp=model.pair_solimp[pair],
        margin=float(model.pair_margin[pair]),
    )


def _friction(model: Any, varied: Collection[str], field: str, *index: int) -> Scalar:
    return combined("maximum", read_entry(model, varied, field, *index), _LEAST_FRICTION)


def _solref_in_series(a: Array, b: Array) -> Array:
    """The solref of two springs in series, where k is a stiffness and c a damping."""
    k_a, c_a = _stiffness_and_damping(a)
    k_b, c_b = _stiffness_and_damping(b)
    if not k_a and not k_b:
        return np.array([0.0, -_harmonic_mean(c_a, c_b)])
    if not k_a:
        return np.array([0.0, -c_a])
    if not k_b:
        return np.array([0.0, -c_b])
    stiffness = _harmonic_mean(k_a, k_b)
    damping = math.sqrt(stiffness) * (k_b * c_a / math.sqrt(k_a) + k_a * c_b / math.sqrt(k_b)) / (k_a + k_b)
    if a[0] > 0 and b[0] > 0:
        return np.array([2 / damping, damping / (2 * math.sqrt(stiffness))])
    return np.array([-stiffness, -damping])


def _solimp_in_series(a: Array, b: Array) -> Array:
    solimp: Array = (a + b) / 2
    solimp[:2] = _harmonic_mean(a[0], b[0]), _harmonic_mean(a[1], b[1])
    return solimp


def _stiffness_and_damping(solref: Array) -> tuple[float, float]:
    """A solref is either (time constant, damping ratio) or (-stiffness, -damping)."""
    if solref[0] > 0:
        return (solref[0] * solref[1]) ** -2, 2 / solref[0]
    return -solref[0], -solref[1]


def _harmonic_mean(a: float, b: float) -> float:
    if not a or not b:
        return 0.0
    return 2 * a * b / (a + b)
