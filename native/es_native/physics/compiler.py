"""From a program to machine code in this process, by way of the disk cache."""

import ctypes
import functools
from typing import Any, NamedTuple

from llvmlite import binding

from es_native.cache import read_cached, write_cached
from es_native.numba_internals import target_processor
from es_native.physics.assembly import FUNCTION, MEMORY_BYTES, assembly
from es_native.physics.program import Program, trace_step

NARROW_WIDTH = 8  # lanes; on x86, a vector with fewer would be no quicker


class Processor(NamedTuple):
    """A processor to compile for, as LLVM names it."""

    triple: str
    name: str
    features: str

    @property
    def width(self) -> int:
        """The lanes of the widest vector."""
        if self._has("avx512f"):
            return 16
        if self._has("avx2"):
            return 8
        return 4

    def width_for(self, robots: int) -> int:
        """The lanes of the vector for so many robots. A narrow one is quicker for a few, and gives the same bits."""
        if robots <= NARROW_WIDTH:
            return min(self.width, NARROW_WIDTH)
        return self.width

    @property
    def is_supported(self) -> bool:
        is_arm = self.triple.startswith(("aarch64", "arm64"))
        return is_arm or (self._has("avx2") and self._has("fma"))

    def _has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


class MachineCode(NamedTuple):
    """A compiled program, loaded into this process."""

    function: int  # the address of `void step(void *memory)`
    memory_bytes: int  # the size of `memory`, which serves one vector of lanes
    engine: Any  # owns the machine code


def this_processor() -> Processor:
    """The processor that Numba compiles for, so that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES apply here too."""
    return Processor(*target_processor())


def is_cached(program: Program, width: int) -> bool:
    return read_cached(_key(program, width)) is not None


@functools.cache
def compiled(program: Program, width: int) -> MachineCode:
    """The program's code for vectors of `width` lanes."""
    key = _key(program, width)
    code = read_cached(key)
    if code is None:
        text = assembly(trace_step(program), width, program.rows)
        code = object_code(text, this_processor())
        write_cached(key, code)
    return load(code)


def object_code(text: str, processor: Processor) -> bytes:
    """Only LLVM's code generator runs on the assembly, and none of its optimising passes."""
    module = _parse(text)
    module.triple = processor.triple
    code: bytes = _target_machine(processor).emit_object(module)
    return code


def load(code: bytes) -> MachineCode:
    """Make object code callable in this process."""
    # The code reaches its constants by 32-bit offsets. Only llvmlite's memory manager keeps them that close.
    engine = binding.create_mcjit_compiler(_parse(""), _target_machine(this_processor()), use_lmm=True)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    memory_bytes = ctypes.c_int64.from_address(engine.get_global_value_address(MEMORY_BYTES)).value
    return MachineCode(engine.get_function_address(FUNCTION), memory_bytes, engine)


def _parse(text: str) -> Any:
    return binding.parse_assembly(text, binding.create_context())


def _target_machine(processor: Processor) -> Any:
    target = binding.Target.from_triple(processor.triple)
    return target.create_target_machine(processor.name, processor.features, opt=2, reloc="pic", codemodel="small")


def _key(program: Program, width: int) -> str:
    return repr((program, width, this_processor()))
