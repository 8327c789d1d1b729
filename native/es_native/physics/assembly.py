"""Writes a trace as LLVM assembly, for vectors of any width.

No fast-math flag is set, so every processor and every width gives the same bits. A value that outlives its block goes
through the stack. LLVM then allocates registers one block at a time, which keeps compilation quick.
"""

import math
import struct
from typing import Any

import numpy as np

from es_native.addresses import CACHE_LINE
from es_native.physics.scheduling import inputs, scheduled
from es_native.physics.simplification import simplified, traced_operands
from es_native.physics.tracing import Kind, Trace, TracedValue, Variable

FUNCTION = "step"  # void step(void *memory)
MEMORY_BYTES = "memory_bytes"  # a constant of 64 bits: the size of the table and of all persistent variables

# LLVM's names for the operations of a trace.
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "round": "rint"}
_INDEX_OPCODES = {"add": "add", "less": "icmp slt"}
_VECTOR_OPCODES = {
    "multiply": "fmul",
    "divide": "fdiv",
    "less": "fcmp olt",
    "equal": "fcmp oeq",
    "and": "and",
    "or": "or",
    "xor": "xor",
}

# Variables live in one of two regions: the caller's memory, which lasts from call to call, or the stack.
_MEMORY = "%memory"
_STACK = "%stack"


def assembly(trace: Trace, width: int, rows: int) -> str:
    """The text of a module. The table has so many `rows`."""
    return _AssemblyWriter(width, rows).module(scheduled(simplified(trace)))


class _AssemblyWriter:
    """Writes the lines of one LLVM function, and gives each variable its place in memory."""

    def __init__(self, width: int, rows: int) -> None:
        self._width = width
        self._types = {
            Kind.SINGLE: f"<{width} x float>",
            Kind.DOUBLE: f"<{width} x double>",
            Kind.MASK: f"<{width} x i1>",
            Kind.FLAG: "i1",
            Kind.INDEX: "i64",
        }
        # In memory a mask has 32 bits in each lane, as it has in an AVX2 register.
        self._stored_types = self._types | {Kind.MASK: f"<{width} x i32>"}
        self._sizes = {
            Kind.SINGLE: 4 * width,
            Kind.DOUBLE: 8 * width,
            Kind.MASK: 4 * width,
            Kind.FLAG: 1,
            Kind.INDEX: 8,
        }
        self._ends = {_MEMORY: rows * self._sizes[Kind.DOUBLE], _STACK: 0}  # the bytes used so far
        self._offsets: dict[Variable, int] = {}
        self._saved: dict[TracedValue, Variable] = {}  # the values that outlive their block
        self._names: dict[TracedValue, str] = {}  # LLVM's names for the values that this block has at hand
        self._lines: list[str] = []
        self._declarations: set[str] = set()

    def module(self, instructions: list[TracedValue]) -> str:
        for instruction in instructions:
            for source in inputs(instruction):
                if source.block != instruction.block:
                    self._saved.setdefault(source, Variable(source.trace, source.kind))
        for instruction in instructions:
            self._write(instruction)
        return "\n".join(
            [
                f"@{MEMORY_BYTES} = constant i64 {self._ends[_MEMORY]}",
                *sorted(self._declarations),
                f"define void @{FUNCTION}(ptr noalias {_MEMORY}) nounwind {{",
                f"{_STACK} = alloca [{self._ends[_STACK]} x i8], align {CACHE_LINE}",
                *self._lines,
                "ret void",
                "}",
            ]
        )

    def _write(self, instruction: TracedValue) -> None:
        operands = instruction.operands
        match instruction.operation:
            case "label":
                self._lines.append(f"block{instruction.block}:")
                self._names.clear()
            case "branch":
                flag, if_true, if_false = operands
                self._lines.append(f"br {self._typed(flag, Kind.FLAG)}, label %block{if_true}, label %block{if_false}")
            case "store":
                variable, index, value = operands
                self._store(variable, index, self._name(value, instruction.kind))
            case _:
                self._names[instruction] = self._result(instruction)
                if instruction in self._saved:
                    self._store(self._saved[instruction], 0, self._names[instruction])

    def _result(self, instruction: TracedValue) -> str:
        """Write an instruction that has a result, and return the result's name."""
        kind = instruction.kind
        match instruction.operation, instruction.operands:
            case "load", (variable, index):
                return self._load(variable, index)
            case "fma", (x, y, z, product_sign, z_sign):
                x, y, z = (self._name(operand, kind) for operand in (x, y, z))
                return self._call("fma", kind, self._signed(x, kind, product_sign), y, self._signed(z, kind, z_sign))
            case "sum", (x, y, x_sign, y_sign):
                x = self._signed(self._name(x, kind), kind, x_sign)
                y = self._signed(self._name(y, kind), kind, y_sign)
                return self._emit(f"fadd {self._types[kind]} {x}, {y}")
            case "select", (mask, if_true, if_false):
                mask = self._typed(mask, Kind.MASK)
                return self._emit(f"select {mask}, {self._typed(if_true, kind)}, {self._typed(if_false, kind)}")
            case "any", (mask,):
                bits = self._emit(f"bitcast {self._typed(mask, Kind.MASK)} to i{self._width}")
                return self._emit(f"icmp ne i{self._width} {bits}, 0")
            case "convert", (x,):
                opcode = "fpext" if kind == Kind.DOUBLE else "fptrunc"
                return self._emit(f"{opcode} {self._typed(x, x.kind)} to {self._types[kind]}")
            case operation, (x,):
                return self._call(_INTRINSICS[operation], kind, self._name(x, kind))
            case _:
                return self._binary_result(instruction)

    def _binary_result(self, instruction: TracedValue) -> str:
        x, y = instruction.operands
        operand_kind = next(traced_operands(instruction)).kind  # for a comparison, this is not the result's kind
        opcodes = _INDEX_OPCODES if operand_kind == Kind.INDEX else _VECTOR_OPCODES
        opcode = opcodes[instruction.operation]
        return self._emit(f"{opcode} {self._typed(x, operand_kind)}, {self._name(y, operand_kind)}")

    def _name(self, operand: Any, kind: Kind) -> str:
        """The operand as LLVM text. This first writes the load or the negation that it needs, if any."""
        if not isinstance(operand, TracedValue):
            return self._number(operand, kind)
        if operand.operation == "negate":
            return self._signed(self._name(operand.operands[0], kind), kind, -1)
        if operand not in self._names:
            self._names[operand] = self._load(self._saved[operand], 0)
        return self._names[operand]

    def _number(self, number: Any, kind: Kind) -> str:
        """A float is loaded as a whole vector, which AVX2 can do within another instruction, unlike a broadcast."""
        if kind not in (Kind.SINGLE, Kind.DOUBLE) or number == 0:
            return _constant(number, kind)
        vector = self._types[kind]
        symbol = f"@{kind.name}.{_hexadecimal(number)}"
        alignment = min(self._sizes[kind], CACHE_LINE)
        # LLVM does not look into a weak constant, and so cannot turn it back into a broadcast.
        self._declarations.add(f"{symbol} = weak hidden constant {vector} {_constant(number, kind)}, align {alignment}")
        return self._emit(f"load {vector}, ptr {symbol}, align {alignment}")

    def _typed(self, operand: Any, kind: Kind) -> str:
        return f"{self._types[kind]} {self._name(operand, kind)}"

    def _signed(self, name: str, kind: Kind, sign: int) -> str:
        return name if sign > 0 else self._emit(f"fneg {self._types[kind]} {name}")

    def _call(self, intrinsic: str, kind: Kind, *names: str) -> str:
        vector = self._types[kind]
        bits = 64 if kind == Kind.DOUBLE else 32
        symbol = f"@llvm.{intrinsic}.v{self._width}f{bits}"
        parameters = ", ".join(vector for _ in names)
        arguments = ", ".join(f"{vector} {name}" for name in names)
        self._declarations.add(f"declare {vector} {symbol}({parameters})")
        return self._emit(f"call {vector} {symbol}({arguments})")

    def _load(self, variable: Variable, index: Any) -> str:
        stored = self._stored_types[variable.kind]
        name = self._emit(f"load {stored}, {self._address(variable, index)}")
        if variable.kind == Kind.MASK:
            return self._emit(f"icmp slt {stored} {name}, zeroinitializer")
        return name

    def _store(self, variable: Variable, index: Any, name: str) -> None:
        stored = self._stored_types[variable.kind]
        if variable.kind == Kind.MASK:
            name = self._emit(f"sext {self._types[Kind.MASK]} {name} to {stored}")
        self._lines.append(f"store {stored} {name}, {self._address(variable, index)}")

    def _address(self, variable: Variable, index: Any) -> str:
        """The operands that a load or a store needs. A variable gets its place when it is first used."""
        size = self._sizes[variable.kind]
        alignment = min(size, CACHE_LINE)
        base = _MEMORY if variable.persistent or variable.row is not None else _STACK
        if variable.row is not None:
            self._offsets[variable] = variable.row * size
        elif variable not in self._offsets:
            offset = math.ceil(self._ends[base] / alignment) * alignment
            self._offsets[variable] = offset
            self._ends[base] = offset + size * variable.length
        if isinstance(index, TracedValue):
            base = self._emit(f"getelementptr inbounds [{size} x i8], ptr {base}, {self._typed(index, Kind.INDEX)}")
        pointer = self._emit(f"getelementptr inbounds i8, ptr {base}, i64 {self._offsets[variable]}")
        return f"ptr {pointer}, align {alignment}"

    def _emit(self, text: str) -> str:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name} = {text}")
        return name


def _constant(number: Any, kind: Kind) -> str:
    if kind == Kind.INDEX:
        return str(number)
    if kind in (Kind.FLAG, Kind.MASK):
        truth = "true" if number else "false"
        return truth if kind == Kind.FLAG else f"splat (i1 {truth})"
    if kind == Kind.DOUBLE:
        return f"splat (double 0x{_hexadecimal(number)})"
    with np.errstate(over="ignore"):
        rounded = np.float32(number)
    return f"splat (float 0x{_hexadecimal(float(rounded))})"


def _hexadecimal(number: float) -> str:
    """The bits of a float64, which is how LLVM writes a float of either precision exactly."""
    return struct.pack(">d", number).hex()
