"""A policy's parts for a runtime without float64, and whether float32 is fine enough for them."""

import math
from dataclasses import replace

import numpy as np

from es_engine.arrays import Array
from es_engine.policies.export.parts import ActionPart, FilterPart, LeafTensor, ObservationPart, PolicyParts

_LARGEST = 1e36  # for a mean, a std or a gain; the values of an input then fit in float32 too
_LARGEST_INTEGER = 2.0**23  # up to here, float32 holds the integers and the halves between them


def in_float32(parts: PolicyParts) -> PolicyParts:
    """The same parts with every float in float32. Ask `float32_obstacle` first."""
    return replace(
        parts,
        observations=[replace(part, tensor=_narrow_tensor(part.tensor)) for part in parts.observations],
        filter=None if parts.filter is None else _narrow_filter(parts.filter),
        actions=[_narrow_action(part) for part in parts.actions],
        precision="float32",
    )


def float32_obstacle(parts: PolicyParts, limit: float) -> str | None:
    """Why float32 is too coarse for this policy, or None.

    Rounding may move an input by `limit` times its std, and an action by `limit` times its scale.
    """
    obstacles = []
    first = 0
    for part in parts.observations:
        inputs = slice(first, first + part.inputs)
        if part.one_hot is not None:
            obstacles.append(_integer_obstacle(part.tensor, part.one_hot.categories))
        elif parts.filter is not None:
            obstacles.append(_input_obstacle(part, parts.filter.mean[inputs], parts.filter.gain[inputs], limit))
        first = inputs.stop
    obstacles += [_action_obstacle(part, limit) for part in parts.actions]
    return next(filter(None, obstacles), None)


def _input_obstacle(part: ObservationPart, mean: Array, gain: Array, limit: float) -> str | None:
    std = np.divide(1, gain, out=np.zeros_like(gain), where=gain > 0)
    is_lost = np.maximum.reduce([np.abs(mean), std, gain]) > _LARGEST
    dtype = np.dtype(part.tensor.dtype)
    if not np.can_cast(dtype, np.float32):
        is_rounded = (np.abs(mean) > _LARGEST_INTEGER) | (dtype.kind == "f")
        is_lost |= is_rounded & (gain > 0) & (_rounding_error(mean) > limit * std)
    if not is_lost.any():
        return None
    entry = is_lost.argmax()
    return f"entry {entry} of {part.tensor.label} has a mean of {mean[entry]:.3g} and a std of {std[entry]:.3g}"


def _action_obstacle(part: ActionPart, limit: float) -> str | None:
    magnitude = np.abs(part.offset) + part.scale * np.maximum(part.options, 1)
    dtype = np.dtype(part.tensor.dtype)
    if dtype.kind != "f":
        return _integer_obstacle(part.tensor, magnitude)
    if np.can_cast(dtype, np.float32) and not part.is_choice:
        return None  # the policy's own action is as coarse
    is_lost = (magnitude > _LARGEST) | ((part.scale > 0) & (_rounding_error(magnitude) > limit * part.scale))
    if not is_lost.any():
        return None
    entry = is_lost.argmax()
    return f"entry {entry} of {part.tensor.label} varies by {part.scale[entry]:.3g} near {part.offset[entry]:.3g}"


def _integer_obstacle(tensor: LeafTensor, values: Array) -> str | None:
    if (np.abs(values) > _LARGEST_INTEGER).any():
        return f"{tensor.label} has integers beyond ±{_LARGEST_INTEGER:,.0f}"
    return None


def _rounding_error(values: Array) -> Array:
    """The largest error of a float32 near each value."""
    magnitudes = np.minimum(np.abs(values), _LARGEST).astype(np.float32)
    errors: Array = np.spacing(magnitudes).astype(np.float64) / 2
    return errors


def _narrow_tensor(tensor: LeafTensor) -> LeafTensor:
    if np.dtype(tensor.dtype).kind == "f":
        return replace(tensor, dtype="float32")
    return tensor


def _narrow_filter(part: FilterPart) -> FilterPart:
    mean = part.mean.astype(np.float32)
    mean_rest = (part.mean - mean).astype(np.float32)
    return FilterPart(mean=mean, gain=part.gain.astype(np.float32), clip=part.clip, mean_rest=mean_rest)


def _narrow_action(part: ActionPart) -> ActionPart:
    return replace(
        part,
        tensor=_narrow_tensor(part.tensor),
        offset=part.offset.astype(np.float32),
        scale=part.scale.astype(np.float32),
        low=-_rounded_down(-part.low),
        high=_rounded_down(part.high),
    )


def _rounded_down(bounds: Array) -> Array:
    """The upper bounds in float32. The nearest float32 could lie outside the space."""
    largest = float(np.finfo(np.float32).max)
    nearest = np.clip(bounds, -largest, largest).astype(np.float32)
    return np.nextafter(nearest, np.float32(-math.inf), out=nearest, where=nearest > bounds)
