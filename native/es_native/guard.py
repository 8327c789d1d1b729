"""Calls into MuJoCo, which would end the process on an error, unless its error handler jumps back out.

The handler and the jump buffer belong to the calling thread, so any number of threads may use MuJoCo at once. The
emitted code does what this C does:

    static pthread_key_t key;
    static Handler (*get_log_handler)(void);

    static void handler(const mjLogMessage *message) {
        if (get_log_handler && message->level != mjLOG_ERROR) get_log_handler()(message);
        else _longjmp(pthread_getspecific(key), 1);
    }

    bool guarded(set_handler, log_handler_getter, buffer_key, function, void *first, void *second) {
        jmp_buf buffer;
        key = buffer_key;  // These two are the same in every call.
        get_log_handler = log_handler_getter;
        pthread_setspecific(key, buffer);
        bool succeeded = _setjmp(buffer) == 0;
        if (succeeded) { set_handler(handler); function(first, second); }
        set_handler(NULL);
        return succeeded;
    }
"""

import ctypes
import os
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from es_native.jit import intrinsic

ERROR_LEVEL = 3  # mjLOG_ERROR, in the int with which a message begins
WARNING_BYTES = 8  # the size of mjWarningStat, in which MuJoCo counts the faults that are no errors

_WORD = cgutils.intp_t
_POINTER = cgutils.voidptr_t
_INT = ir.IntType(32)
_VOID = ir.VoidType()
_JUMP_BUFFER = ir.ArrayType(_WORD, 128)  # larger than jmp_buf on any platform


def _new_key() -> int:
    key = ctypes.c_ulong()  # at least as wide as pthread_key_t
    error = ctypes.CDLL(None).pthread_key_create(ctypes.byref(key), None)
    if error:
        raise OSError(error, os.strerror(error))
    return key.value


BUFFER_KEY = _new_key()
"""Under this key, each thread keeps its jump buffer. Numba's code cannot have thread-local variables.

It differs between processes, so a kernel must get it as an argument.
"""


@intrinsic
def guarded_call(
    _: Any, set_handler: Any, get_log_handler: Any, key: Any, function: Any, first: Any, second: Any
) -> Any:
    """Call `void function(void *first, void *second)`, and return false if it reported an error.

    `set_handler` is the address of the function that sets the handler of the calling thread. If that handler gets
    warnings too, `get_log_handler` is the address of the function that returns the process's handler, and otherwise 0.
    """

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        guarded = builder.module.globals.get("guarded")
        if guarded is None:
            guarded = _define_guarded(builder.module)
        return builder.call(guarded, values)

    return types.boolean(*[types.intp] * 6), emit


def _define_guarded(module: Any) -> Any:
    key_variable = _define_variable(module, "guarded.key")
    getter_variable = _define_variable(module, "guarded.get_log_handler")
    handler = _define_handler(module, key_variable, getter_variable)
    set_jump = _declare(module, "_setjmp", _INT, _POINTER)
    set_jump.attributes.add("returns_twice")

    guarded = ir.Function(module, ir.FunctionType(cgutils.bool_t, [_WORD] * 6), "guarded")
    guarded.linkage = "internal"
    guarded.attributes.add("noinline")
    set_handler, get_log_handler, key, function, first, second = guarded.args
    builder = ir.IRBuilder(guarded.append_basic_block())
    memory = builder.alloca(_JUMP_BUFFER)
    memory.align = 16
    buffer = builder.bitcast(memory, _POINTER)
    builder.store(key, key_variable)
    builder.store(get_log_handler, getter_variable)
    builder.call(_declare(module, "pthread_setspecific", _INT, _WORD, _POINTER), [key, buffer])
    succeeded = builder.icmp_signed("==", builder.call(set_jump, [buffer]), _INT(0))
    with builder.if_then(succeeded, likely=True):
        _call_address(builder, set_handler, _VOID, handler)
        _call_address(builder, function, _VOID, first, second)
    _call_address(builder, set_handler, _VOID, _WORD(0))
    builder.ret(succeeded)
    return guarded


def _define_handler(module: Any, key_variable: Any, getter_variable: Any) -> Any:
    handler = ir.Function(module, ir.FunctionType(_VOID, [_INT.as_pointer()]), "guarded.handler")
    handler.linkage = "internal"
    (message,) = handler.args
    builder = ir.IRBuilder(handler.append_basic_block())
    get_log_handler = builder.load(getter_variable)
    with builder.if_then(cgutils.is_true(builder, get_log_handler)):
        is_harmless = builder.icmp_signed("!=", builder.load(message), _INT(ERROR_LEVEL))
        with builder.if_then(is_harmless):
            log_handler = _call_address(builder, get_log_handler, _WORD)
            _call_address(builder, log_handler, _VOID, message)
            builder.ret_void()
    buffer = builder.call(_declare(module, "pthread_getspecific", _POINTER, _WORD), [builder.load(key_variable)])
    builder.call(_declare(module, "_longjmp", _VOID, _POINTER, _INT), [buffer, _INT(1)])
    builder.unreachable()
    return handler


def _define_variable(module: Any, name: str) -> Any:
    variable = ir.GlobalVariable(module, _WORD, name)
    variable.linkage = "internal"
    variable.initializer = _WORD(0)
    return variable


def _declare(module: Any, name: str, result: Any, *parameters: Any) -> Any:
    """A function of the C library."""
    return cgutils.get_or_insert_function(module, ir.FunctionType(result, parameters), name)


def _call_address(builder: Any, address: Any, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(address, signature.as_pointer()), arguments)
