"""The arrays of NumPy, PyTorch and JAX, as far as they differ for us."""

import sys
from typing import Any

import numpy as np

from es_engine.arrays import Array

_NUMPY_FLOATS = ("float16", "float32", "float64", "float128")


def is_module(thing: object) -> bool:
    """Whether this is a `torch.nn.Module`."""
    return _is_instance(thing, "torch.nn", "Module")


def is_parameter(thing: object) -> bool:
    """Whether this is a `torch.nn.Parameter`."""
    return _is_instance(thing, "torch.nn", "Parameter")


def is_array(thing: object) -> bool:
    return hasattr(thing, "__array__") and hasattr(thing, "shape") and hasattr(thing, "dtype")


def library_of(array: object) -> str:
    """The module whose `asarray` makes such an array. That of any other library counts as NumPy's."""
    if _is_instance(array, "torch", "Tensor"):
        return "torch"
    return "jax.numpy" if _is_instance(array, "jax", "Array") else "numpy"


def dtype_name(array: Any) -> str:
    """Such as `float32` or `bfloat16`, in any library."""
    if library_of(array) == "numpy":
        return np.asarray(array).dtype.name
    return str(array.dtype).removeprefix("torch.")


def is_float(array: Any) -> bool:
    return "float" in dtype_name(array)


def has_bools(thing: Any) -> bool:
    """It runs for each constraint of each candidate, and NumPy takes microseconds to name a dtype."""
    if _is_instance(thing, "torch", "Tensor"):
        return dtype_name(thing) == "bool"
    return bool(getattr(thing, "dtype", None) == np.bool_)


def to_numpy(array: Any) -> Array:
    """The same numbers, perhaps in the same memory. A kind of float that NumPy lacks becomes float32."""
    is_unknown_float = is_float(array) and dtype_name(array) not in _NUMPY_FLOATS
    if library_of(array) == "torch":
        tensor = array.detach().cpu()
        return np.asarray(tensor.float() if is_unknown_float else tensor)
    return np.asanyarray(array, np.float32 if is_unknown_float else None)


def empty_like(array: Any) -> Any:
    """An array without entries that has the library, dtype and device of this one. Unlike a device, it pickles."""
    if library_of(array) == "numpy":
        return np.empty(0, np.asarray(array).dtype)
    return converted(np.empty(0, np.float32), array)


def converted(values: Array, like: Any) -> Any:
    """A copy of the values in the library and dtype of `like`, and on its device."""
    library = sys.modules[library_of(like)]
    if values.ndim == 0:  # PyTorch cannot change the dtype of such an array.
        return converted(values.reshape(1), like).reshape(())
    return library.asarray(values, dtype=like.dtype, device=like.device, copy=True)


def repeated(array: Any, count: int) -> Any:
    """So many copies, along a new first axis."""
    return sys.modules[library_of(array)].stack([array] * count)


def empty_of(library: str, dtype: str) -> Any:
    """An array without entries, from the names in a file. It is NumPy's if the user has not imported the library."""
    module = sys.modules.get(library, np) if library in ("torch", "jax.numpy") else np
    return module.empty(0, dtype=getattr(module, dtype, module.float32))


def _is_instance(thing: object, module: str, name: str) -> bool:
    """There can be no instance of a class before its module is imported."""
    return isinstance(thing, getattr(sys.modules.get(module), name, ()))
