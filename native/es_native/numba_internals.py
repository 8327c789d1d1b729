"""Every use of a name that Numba keeps private, apart from `checked_compiler`.

Numba has no public way to replace a function's disk cache, to store compiled code, to switch off reference counts, or
to call compiled code by its address.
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


def target_context() -> Any:
    """The context for `load_compiled`."""
    cpu_target.target_context.refresh()
    return cpu_target.target_context


def target_processor() -> tuple[str, str, str]:
    """LLVM's triple, name and features of the processor that Numba compiles for."""
    triple, name, features = cpu_target.target_context.codegen().magic_tuple()
    return triple, name, features


def has_overload(function: Any) -> bool:
    """Whether Numba runs other code in place of a Python function. With `register_jitable`, it does not."""
    cpu_target.typing_context.refresh()
    try:
        templates = cpu_target.typing_context.resolve_value_type(function).templates
    except ValueError:
        return False
    definitions = [getattr(template, "_overload_func", template) for template in templates]
    return not all(each.__qualname__.startswith("register_jitable.") for each in definitions)


def native_address(result: Any) -> int:
    """The address of a `CompileResult`'s code, for `emit_native_call`."""
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def emit_native_call(context: Any, builder: Any, signature: Any, address: Any, arguments: Any) -> Any:
    """Call the code at a `native_address`. If it raises an exception, so does the caller."""
    convention = context.call_conv
    function_type = convention.get_function_type(signature.return_type, signature.args)
    function = builder.inttoptr(address, function_type.as_pointer())
    status, result = convention.call_function(builder, function, signature.return_type, signature.args, arguments)
    with builder.if_then(status.is_error, likely=False):
        convention.return_status_propagate(builder, status)
    return result
