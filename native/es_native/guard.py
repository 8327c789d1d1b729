"""Calls into a C library that would end the process on an error, unless its error hook jumps back out."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from es_native.jit import intrinsic

_WORD, _INT, _VOID, _BYTES = cgutils.intp_t, ir.IntType(32), ir.VoidType(), cgutils.voidptr_t
_JUMP_BUFFER = ir.ArrayType(_WORD, 128)  # larger than jmp_buf on any platform


@intrinsic
def guarded_call(_: Any, hook: Any, function: Any, first: Any, second: Any) -> Any:
    """Call `void function(void *first, void *second)`, and return false if it reported an error.

    `hook` is the address of the library's variable that points to its error handler.
    """

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.call(builder.module.globals.get("guarded") or _define(builder.module), values)

    return types.boolean(*[types.intp] * 4), emit


def _define(module: Any) -> Any:
    buffer = ir.GlobalVariable(module, _JUMP_BUFFER, "guarded.buffer")
    buffer.linkage, buffer.initializer, buffer.align = "internal", _JUMP_BUFFER(None), 16
    set_jump = cgutils.get_or_insert_function(module, ir.FunctionType(_INT, [_BYTES]), "_setjmp")
    set_jump.attributes.add("returns_twice")
    long_jump = cgutils.get_or_insert_function(module, ir.FunctionType(_VOID, [_BYTES, _INT]), "_longjmp")

    handler = ir.Function(module, ir.FunctionType(_VOID, [_BYTES]), "guarded.handler")
    handler.linkage = "internal"
    builder = ir.IRBuilder(handler.append_basic_block())
    builder.call(long_jump, [builder.bitcast(buffer, _BYTES), _INT(1)])
    builder.unreachable()

    guarded = ir.Function(module, ir.FunctionType(cgutils.bool_t, [_WORD] * 4), "guarded")
    guarded.linkage = "internal"
    guarded.attributes.add("noinline")
    builder = ir.IRBuilder(guarded.append_basic_block())
    hook = builder.inttoptr(guarded.args[0], _WORD.as_pointer())
    previous = builder.load(hook)
    sound = builder.icmp_signed("==", builder.call(set_jump, [builder.bitcast(buffer, _BYTES)]), _INT(0))
    with builder.if_then(sound, likely=True):
        builder.store(builder.ptrtoint(handler, _WORD), hook)
        signature = ir.FunctionType(_VOID, [_WORD] * 2)
        builder.call(builder.inttoptr(guarded.args[1], signature.as_pointer()), guarded.args[2:])
    builder.store(previous, hook)
    builder.ret(sound)
    return guarded
