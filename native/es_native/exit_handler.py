"""Lets Python code run when compiled code calls the C library's `exit`."""

import atexit
import ctypes
import os
from collections.abc import Callable

from llvmlite import binding

# A child that C code has forked inherits the handler. It must not enter Python, where it would wait for ever for
# threads that it does not have. So the process id is checked in machine code.
_HANDLER = """
declare i32 @getpid()

define void @handler(void ()* %callback) {{
    %pid = call i32 @getpid()
    %is_owner = icmp eq i32 %pid, {pid}
    br i1 %is_owner, label %owner, label %done
owner:
    call void %callback()
    br label %done
done:
    ret void
}}
"""


def call_at_c_exit(function: Callable[[], None]) -> object:
    """Have `exit` call the function, in this process and while Python runs. Keep the result alive for that long."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    module = binding.parse_assembly(_HANDLER.format(pid=os.getpid()))
    engine = binding.create_mcjit_compiler(module, binding.Target.from_default_triple().create_target_machine())
    engine.finalize_object()
    handler = ctypes.c_void_p(engine.get_function_address("handler"))
    callback = ctypes.CFUNCTYPE(None)(function)

    # Unlike C's `atexit`, this pair can take a handler back: the second runs and removes it, by the last argument.
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](handler, callback, handler)
    atexit.register(libc["__cxa_finalize"], handler)
    return engine, callback
