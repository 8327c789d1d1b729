"""Numba's compiler, with what a user's function needs: the line of each error, and the checks that Numba leaves out.

This extends classes that Numba keeps private. Like `numba_internals`, check it before you allow a newer Numba.
"""

import traceback
from typing import Any

from numba import types
from numba.core import cgutils, compiler, compiler_machinery, errors, ir, lowering, typed_passes

from es_native.failing_line import Line, emit_failing_line

_RAISES = (ir.Raise, ir.StaticRaise, ir.DynamicRaise)


class CompileError(Exception):
    """Numba cannot compile a line. `cause` is its own error. Unlike that, this passes through the callers unchanged."""

    def __init__(self, line: Line, cause: Exception) -> None:
        super().__init__(line, cause)
        self.line = line
        self.cause = cause


class _CheckedLower(lowering.Lower):  # type: ignore[misc]
    """Writes the instructions of each statement. The further checks apply with the option `boundscheck`."""

    def pre_lower(self) -> None:
        super().pre_lower()
        statements = [statement for block in self.blocks.values() for statement in block.body]
        names = {each.target.unversioned_name for each in statements if _assigns_nothing(each)}
        # For each variable that some path leaves without a value, a flag that says whether it has one.
        self._is_assigned = {name: cgutils.alloca_once(self.builder, cgutils.bool_t, zfill=True) for name in names}

    def lower_inst(self, statement: Any) -> None:
        first_block = self.builder.block
        first_new = len(self.function.blocks)
        if self.context.enable_boundscheck:
            self._check_variables(statement)
            self._check_flat_index(statement)
        super().lower_inst(statement)
        for block in [first_block, *self.function.blocks[first_new:]]:
            is_last = block is self.builder.block
            leaves = block.is_terminated and block.terminator.opname == "ret"
            if leaves and not (is_last and isinstance(statement, ir.Return)):
                line = Line(statement.loc.filename, statement.loc.line, is_last and isinstance(statement, _RAISES))
                with self.builder.goto_block(block):
                    emit_failing_line(self.builder, line)

    def _check_variables(self, statement: Any) -> None:
        """Numba gives a variable that was never assigned the value 0."""
        if isinstance(statement, ir.Del) or _assigns_nothing(statement) or _joins_versions(statement):
            return
        target = statement.target if isinstance(statement, ir.Assign) else None
        for variable in statement.list_vars():
            name = variable.unversioned_name
            if variable is not target and name in self._is_assigned:
                with cgutils.if_unlikely(self.builder, self.builder.not_(self.builder.load(self._is_assigned[name]))):
                    self.return_exception(UnboundLocalError, (f"the variable {name} has no value yet",))
        if target and target.unversioned_name in self._is_assigned:
            self.builder.store(cgutils.true_bit, self._is_assigned[target.unversioned_name])

    def _check_flat_index(self, statement: Any) -> None:
        """Numba's `array.flat[index]` checks neither the index, nor whether the array may be written."""
        access = _item_access(statement)
        if access is None:
            return
        container, index = access
        flat_type = self.typeof(container.name)
        if not isinstance(flat_type, types.NumpyFlatType):
            return
        if not isinstance(statement, ir.Assign) and not flat_type.array_type.mutable:
            raise errors.TypingError("Cannot modify readonly array", statement.loc)
        flat = self.context.make_helper(self.builder, flat_type, self.loadvar(container.name))
        array = self.context.make_array(flat_type.array_type)(self.context, self.builder, flat.array)
        position = self.context.cast(self.builder, self.loadvar(index.name), self.typeof(index.name), types.intp)
        cgutils.do_boundscheck(self.context, self.builder, position, array.nitems)


def _assigns_nothing(statement: Any) -> bool:
    """Numba writes such a statement on each path that skips a variable's assignments."""
    return isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Expr) and statement.value.op == "null"


def _joins_versions(statement: Any) -> bool:
    """Numba gives each assignment a variable of its own, and copies those where two paths meet."""
    if not isinstance(statement, ir.Assign) or not isinstance(statement.value, ir.Var):
        return False
    return bool(statement.value.unversioned_name == statement.target.unversioned_name)


def _item_access(statement: Any) -> tuple[Any, Any] | None:
    """The two variables of `container[index]`, if the statement reads or writes an item."""
    if isinstance(statement, ir.SetItem):
        return statement.target, statement.index
    if isinstance(statement, ir.StaticSetItem):
        return statement.target, statement.index_var
    value = statement.value if isinstance(statement, ir.Assign) else None
    if isinstance(value, ir.Expr) and value.op in ("getitem", "static_getitem"):
        return value.value, value.index if value.op == "getitem" else value.index_var
    return None


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _CheckedLowering(typed_passes.NativeLowering):  # type: ignore[misc]
    """The pass that uses `_CheckedLower`."""

    _name = "es_native_lowering"
    lowering_class = _CheckedLower


class CheckedCompiler(compiler.Compiler):  # type: ignore[misc]
    """The option `pipeline_class` of `numba.njit` for a user's function."""

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        for index, (each, description) in enumerate(pipeline.passes):
            if each is typed_passes.NativeLowering:
                pipeline.passes[index] = (_CheckedLowering, description)
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        try:
            return super().compile_extra(function)
        except (CompileError, errors.ForceLiteralArg):  # With the latter, Numba asks for a second attempt.
            raise
        except Exception as error:
            raise CompileError(_line_of(error, function.__code__), error) from None


def _line_of(error: Exception, code: Any) -> Line:
    """An error may not know its line. Then the parts of the compiler that it passed through do."""
    parts = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
    for holder in [error, *reversed(parts)]:
        location = getattr(holder, "loc", None)
        if isinstance(location, ir.Loc) and location.filename == code.co_filename:
            return Line(code.co_filename, location.line)
    return Line(code.co_filename, code.co_firstlineno)
