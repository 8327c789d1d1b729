"""Writes a trace as LLVM assembly, for vectors of any width.

No fast-math flag is set, so every processor and every width gives the same bits. A value that outlives its block goes
through the stack. LLVM then allocates registers one block at a time, which keeps compilation quick.
"""

import struct
from typing import Any

import numpy as np

from es_native.addresses import CACHE_LINE
from es_native.physics.scheduling import inputs, scheduled
from es_native.physics.simplification import simplified, traced_operands
from es_native.physics.tracing import Kind, Trace, TracedValue, Variable

FUNCTION = "step"  # void step(void *memory)
MEMORY_BYTES = "memory_bytes"  # a constant of 64 bits: the size of the table and of all persistent variables


_FLOAT_OPERATIONS = {"multiply": "fmul", "divide": "fdiv"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "round": "rint"}
_PREDICATES = {"less": "fcmp olt", "equal": "fcmp oeq"}


def assembly(trace: Trace, width: int, rows: int) -> str:
    """The text of a module. The table has so many `rows`."""
    return _AssemblyWriter(width, rows).module(scheduled(simplified(trace)))


class _AssemblyWriter:
    def __init__(self, width: int, rows: int) -> None:
        self._width = width
        self._types = {
            Kind.SINGLE: f"<{width} x float>",
            Kind.DOUBLE: f"<{width} x double>",
            Kind.MASK: f"<{width} x i1>",
            Kind.FLAG: "i1",
            Kind.INDEX: "i64",
        }
        self._stored_types = self._types | {Kind.MASK: f"<{width} x i32>"}
        self._sizes = {
            Kind.SINGLE: 4 * width,
            Kind.DOUBLE: 8 * width,
            Kind.MASK: 4 * width,
            Kind.FLAG: 1,
            Kind.INDEX: 8,
        }
        self._ends = {"%memory": rows * self._sizes[Kind.DOUBLE], "%stack": 0}
        self._offsets: dict[Variable, int] = {}
        self._saved: dict[TracedValue, Variable] = {}  # the values that outlive their block
        self._names: dict[TracedValue, str] = {}  # of the values that this block has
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
                f"@{MEMORY_BYTES} = constant i64 {self._ends['%memory']}",
                *sorted(self._declarations),
                f"define void @{FUNCTION}(ptr noalias %memory) nounwind {{",
                f"%stack = alloca [{self._ends['%stack']} x i8], align {CACHE_LINE}",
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
                flag = self._name(operands[0], Kind.FLAG)
                self._lines.append(f"br i1 {flag}, label %block{operands[1]}, label %block{operands[2]}")
            case "store":
                self._store(operands[0], operands[1], self._name(operands[2], instruction.kind))
            case _:
                self._names[instruction] = self._result(instruction)
                if instruction in self._saved:
                    self._store(self._saved[instruction], 0, self._names[instruction])

    def _result(self, instruction: TracedValue) -> str:
        operation, kind, operands = instruction.operation, instruction.kind, instruction.operands
        if operation == "load":
            return self._load(*operands)
        if operation == "fma":
            x, y, z = (self._name(operand, kind) for operand in operands[:3])
            return self._call("fma", kind, self._signed(x, kind, operands[3]), y, self._signed(z, kind, operands[4]))
        if operation == "sum":
            x, y = (self._signed(self._name(operands[k], kind), kind, operands[k + 2]) for k in range(2))
            return self._emit(f"fadd {self._types[kind]} {x}, {y}")
        if operation in _INTRINSICS:
            return self._call(_INTRINSICS[operation], kind, self._name(operands[0], kind))
        if operation == "select":
            mask = self._typed(operands[0], Kind.MASK)
            return self._emit(f"select {mask}, {self._typed(operands[1], kind)}, {self._typed(operands[2], kind)}")
        if operation == "any":
            bits = self._emit(f"bitcast {self._typed(operands[0], Kind.MASK)} to i{self._width}")
            return self._emit(f"icmp ne i{self._width} {bits}, 0")

        source = next(traced_operands(instruction)).kind
        first = self._typed(operands[0], source)
        if operation == "convert":
            return self._emit(f"{'fpext' if kind == Kind.DOUBLE else 'fptrunc'} {first} to {self._types[kind]}")
        if source == Kind.INDEX:
            opcode = {"add": "add", "less": "icmp slt"}[operation]
        else:
            opcode = _FLOAT_OPERATIONS.get(operation) or _PREDICATES.get(operation) or operation
        return self._emit(f"{opcode} {first}, {self._name(operands[1], source)}")

    def _name(self, operand: Any, kind: Kind) -> str:
        if not isinstance(operand, TracedValue):
            return self._number(operand, kind)
        if operand.operation == "negate":
            return self._signed(self._name(operand.operands[0], kind), kind, -1)
        if operand not in self._names:
            self._names[operand] = self._load(self._saved[operand], 0)
        return self._names[operand]

    def _number(self, number: Any, kind: Kind) -> str:
        """A float is loaded as a whole vector, which AVX2 can do within another instruction, unlike a broadcast."""
        if kind not in (Kind.SINGLE, Kind.DOUBLE) or not number:
            return _constant(number, kind)
        vector = self._types[kind]
        symbol = f"@{kind.name}.{struct.pack('>d', number).hex()}"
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
        symbol = f"@llvm.{intrinsic}.v{self._width}f{64 if kind == Kind.DOUBLE else 32}"
        self._declarations.add(f"declare {vector} {symbol}({', '.join([vector] * len(names))})")
        return self._emit(f"call {vector} {symbol}({', '.join(f'{vector} {name}' for name in names)})")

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
        size = self._sizes[variable.kind]
        alignment = min(size, CACHE_LINE)
        base = "%memory" if variable.persistent or variable.row is not None else "%stack"
        if variable.row is not None:
            self._offsets[variable] = variable.row * size
        elif variable not in self._offsets:
            self._offsets[variable] = self._ends[base] + -self._ends[base] % alignment
            self._ends[base] = self._offsets[variable] + size * variable.length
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
    with np.errstate(over="ignore"):
        rounded = float(np.float32(number) if kind == Kind.SINGLE else number)
    return f"splat ({'float' if kind == Kind.SINGLE else 'double'} 0x{struct.pack('>d', rounded).hex()})"
