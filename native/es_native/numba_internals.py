"""Every use of a name that Numba keeps private.

Numba has no public way to replace a function's disk cache, to store compiled code, or to switch off reference counts.
These names may change in any release, so `setup.cfg` has an upper bound for Numba. Check this file before you raise it.
"""

import pickle
from typing import Any

from numba.core import compiler, serialize
from numba.core.registry import cpu_target
from numba.core.runtime import nrt


def allocation_option(allocates: bool) -> dict[str, bool]:
    """The option of `numba.njit` that says whether a function may create arrays.

    A function that may not is faster, because it does not count the references to each array and slice that it uses.
    """
    return {"_nrt": allocates}


def replace_cache(dispatcher: Any, cache: object) -> None:
    """Make a jitted function use `cache`, which has the methods of `numba.core.caching.FunctionCache`."""
    dispatcher._cache = cache


def has_fixed_signatures(dispatcher: Any) -> bool:
    """Whether a jitted function was given its signatures, and so refuses to compile for other types."""
    return not dispatcher._can_compile


def dump_compiled(result: Any) -> bytes:
    """A `CompileResult`, machine code included, as a pickle."""
    pickled: bytes = serialize.dumps(result._reduce())
    return pickled


def load_compiled(pickled: bytes, context: Any) -> Any:
    """The `CompileResult` that `dump_compiled` was given."""
    nrt.rtsys.initialize(context)  # the loaded code may allocate
    return compiler.CompileResult._rebuild(context, *pickle.loads(pickled))


def target_processor() -> tuple[str, str, str]:
    """LLVM's triple, name and features of the processor that Numba compiles for."""
    triple, name, features = cpu_target.target_context.codegen().magic_tuple()
    return triple, name, features
