"""Every use of a name that Numba keeps private.

Numba has no public way to replace a function's disk cache, to store compiled code, to switch off reference counts, to
call compiled code by its address, or to tell the line at which it failed.
These names may change in any release, so `setup.cfg` has an upper bound for Numba. Check this file before you raise it.
"""

import pickle
from collections.abc import Callable
from typing import Any

from numba.core import compiler, compiler_machinery, ir, lowering, serialize, typed_passes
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


def knows(value: Any) -> bool:
    """Whether Numba has a type for this value, as it has for NumPy's functions and for those with an `overload`."""
    cpu_target.typing_context.refresh()
    try:
        cpu_target.typing_context.resolve_value_type(value)
    except ValueError:
        return False
    return True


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


def compiler_with_hooks(
    on_error_exit: Callable[[Any, Any, bool], None], on_compile_error: Callable[[Any, Exception], None]
) -> type:
    """A `pipeline_class` for `numba.njit`.

    `on_error_exit(builder, location, is_raise)` may emit instructions wherever the code leaves with an exception.
    `on_compile_error(function, error)` may raise an error in place of Numba's, which its callers pass on unchanged.
    """

    class Lower(lowering.Lower):  # type: ignore[misc]
        """Writes the instructions of each statement."""

        def lower_inst(self, statement: Any) -> None:
            blocks = [self.builder.block]
            first_new = len(self.function.blocks)
            try:
                super().lower_inst(statement)
            except Exception as error:
                error.loc = statement.loc  # type: ignore[attr-defined]  # as Numba's errors of typing have
                raise
            if isinstance(statement, ir.Return):
                return
            is_raise = isinstance(statement, ir.Raise | ir.StaticRaise | ir.DynamicRaise)
            for block in blocks + self.function.blocks[first_new:]:
                if block.is_terminated and block.terminator.opname == "ret":
                    with self.builder.goto_block(block):
                        on_error_exit(self.builder, statement.loc, is_raise)

    @compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
    class Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
        """The pass that uses `Lower`."""

        _name = "es_native_lowering"
        lowering_class = Lower

    class Compiler(compiler.Compiler):  # type: ignore[misc]
        """Numba's usual passes, with `Lowering`."""

        def define_pipelines(self) -> list[Any]:
            pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
            for index, (each, description) in enumerate(pipeline.passes):
                if each is typed_passes.NativeLowering:
                    pipeline.passes[index] = (Lowering, description)
            pipeline.finalize()
            return [pipeline]

        def compile_extra(self, function: Any) -> Any:
            try:
                return super().compile_extra(function)
            except Exception as error:
                on_compile_error(function, error)
                raise

    return Compiler
