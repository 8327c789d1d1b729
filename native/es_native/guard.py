"""Calls into a C library that would end the process on an error, unless its error handler jumps back out.

The emitted code does what this C does:

    static jmp_buf buffer;
    static void handler(const char *message) { _longjmp(buffer, 1); }

    bool guarded(void **hook, void (*function)(void *, void *), void *first, void *second) {
        void *previous = *hook;
        bool succeeded = _setjmp(buffer) == 0;
        if (succeeded) { *hook = handler; function(first, second); }
        *hook = previous;
        return succeeded;
    }

The library has one hook for the whole process, so only one thread at a time may be in a guarded call.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from es_native.jit import intrinsic

_WORD = cgutils.intp_t
_POINTER = cgutils.voidptr_t
_INT = ir.IntType(32)
_VOID = ir.VoidType()
_JUMP_BUFFER = ir.ArrayType(_WORD, 128)  # larger than jmp_buf on any platform


@intrinsic
def guarded_call(_: Any, hook: Any, function: Any, first: Any, second: Any) -> Any:
    """Call `void function(void *first, void *second)`, and return false if it reported an error.

    `hook` is the address of the library's variable that points to its error handler.
    """

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        guarded = builder.module.globals.get("guarded")
        if guarded is None:
            guarded = _define_guarded(builder.module)
        return builder.call(guarded, values)

    return types.boolean(types.intp, types.intp, types.intp, types.intp), emit


def _define_guarded(module: Any) -> Any:
    buffer = _define_buffer(module)
    handler = _define_handler(module, buffer)
    set_jump = cgutils.get_or_insert_function(module, ir.FunctionType(_INT, [_POINTER]), "_setjmp")
    set_jump.attributes.add("returns_twice")

    guarded = ir.Function(module, ir.FunctionType(cgutils.bool_t, [_WORD] * 4), "guarded")
    guarded.linkage = "internal"
    guarded.attributes.add("noinline")
    hook_address, function_address, first, second = guarded.args
    builder = ir.IRBuilder(guarded.append_basic_block())
    hook = builder.inttoptr(hook_address, _WORD.as_pointer())
    previous = builder.load(hook)
    jump_code = builder.call(set_jump, [builder.bitcast(buffer, _POINTER)])
    succeeded = builder.icmp_signed("==", jump_code, _INT(0))
    with builder.if_then(succeeded, likely=True):
        builder.store(builder.ptrtoint(handler, _WORD), hook)
        signature = ir.FunctionType(_VOID, [_WORD, _WORD])
        builder.call(builder.inttoptr(function_address, signature.as_pointer()), [first, second])
    builder.store(previous, hook)
    builder.ret(succeeded)
    return guarded


def _define_buffer(module: Any) -> Any:
    buffer = ir.GlobalVariable(module, _JUMP_BUFFER, "guarded.buffer")
    buffer.linkage = "internal"
    buffer.initializer = _JUMP_BUFFER(None)
    buffer.align = 16
    return buffer


def _define_handler(module: Any, buffer: Any) -> Any:
    long_jump = cgutils.get_or_insert_function(module, ir.FunctionType(_VOID, [_POINTER, _INT]), "_longjmp")
    handler = ir.Function(module, ir.FunctionType(_VOID, [_POINTER]), "guarded.handler")
    handler.linkage = "internal"
    builder = ir.IRBuilder(handler.append_basic_block())
    builder.call(long_jump, [builder.bitcast(buffer, _POINTER), _INT(1)])
    builder.unreachable()
    return handler
