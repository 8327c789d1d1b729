"""Vector arithmetic for a network's layers, written as LLVM instructions.

Numba's own loops leave most of a core's vector units idle on small networks. Code that runs on these classes computes
nothing: it emits the instructions of a kernel. LLVM splits a wide vector for AVX2 or NEON, with the same result.

A `Register` holds neighbouring numbers of one episode, such as 16 outputs of a layer. The simulator's `TracedValue` is
the other way round: it holds one number of each of several episodes.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

from llvmlite import ir
from numba.core import cgutils

WIDTH = 16  # float32 numbers in the widest vector
FLOAT = ir.FloatType()
DOUBLE = ir.DoubleType()
_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_ALIGNMENT = 4  # bytes; a vector may begin at any float


class Register:
    """A vector of floats in the emitted code. A Python number as an operand stands for a vector full of it."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder = builder
        self.value = value
        self.width: int = value.type.count

    def __add__(self, other: "Register | float") -> Self:
        return self._wrap(self.builder.fadd(self.value, self._operand(other)))

    def __sub__(self, other: "Register | float") -> Self:
        return self._wrap(self.builder.fsub(self.value, self._operand(other)))

    def __mul__(self, other: "Register | float") -> Self:
        return self._wrap(self.builder.fmul(self.value, self._operand(other)))

    def __truediv__(self, other: "Register | float") -> Self:
        return self._wrap(self.builder.fdiv(self.value, self._operand(other)))

    def __abs__(self) -> Self:
        return self._call_intrinsic("fabs")

    def fma(self, factor: "Register | float", addend: "Register | float") -> Self:
        """self * factor + addend, with one rounding if the processor has a fused multiply-add."""
        return self._call_intrinsic("fmuladd", factor, addend)

    def max(self, low: "Register | float") -> Self:
        """The larger of the two in each entry. A NaN becomes `low`."""
        return self._keep_if(">", low)

    def min(self, high: "Register | float") -> Self:
        """The smaller of the two in each entry. A NaN becomes `high`."""
        return self._keep_if("<", high)

    def full(self, number: float) -> Self:
        """A vector of the same type with `number` in every entry."""
        return self._wrap(self._operand(number))

    def all_within(self, bound: float) -> Any:
        """An LLVM boolean: no entry is NaN, or further than `bound` from zero."""
        bits = ir.IntType(self.width)
        outside = self.builder.fcmp_unordered(">", abs(self).value, self._operand(bound))
        return self.builder.icmp_unsigned("==", self.builder.bitcast(outside, bits), bits(0))

    def shuffle(self, indices: Sequence[int | None]) -> Self:
        """The entries at these indices. None gives a zero."""
        zeros = self._operand(0.0)
        first_zero = self.width  # LLVM numbers the entries of its second operand after those of the first
        sources = [first_zero if index is None else index for index in indices]
        mask = ir.VectorType(_INT32, len(sources))(sources)
        return self._wrap(self.builder.shuffle_vector(self.value, zeros, mask))

    def to_f32(self) -> Self:
        """Round float64 entries to float32."""
        return self._wrap(self.builder.fptrunc(self.value, ir.VectorType(FLOAT, self.width)))

    def _wrap(self, value: Any) -> Self:
        return type(self)(self.builder, value)

    def _operand(self, other: "Register | float") -> Any:
        if isinstance(other, Register):
            return other.value
        return self.value.type([float(other)] * self.width)

    def _keep_if(self, relation: str, other: "Register | float") -> Self:
        """LLVM turns exactly this comparison and selection into one min or max instruction."""
        bound = self._operand(other)
        keeps = self.builder.fcmp_ordered(relation, self.value, bound)
        return self._wrap(self.builder.select(keeps, self.value, bound))

    def _call_intrinsic(self, name: str, *others: "Register | float") -> Self:
        vector_type = self.value.type
        operands = [self.value, *map(self._operand, others)]
        symbol = f"llvm.{name}.v{self.width}{vector_type.element.intrinsic_name}"
        signature = ir.FunctionType(vector_type, [vector_type] * len(operands))
        function = cgutils.get_or_insert_function(self.builder.module, signature, symbol)
        return self._wrap(self.builder.call(function, operands))


class LoopIndex:
    """An integer that is known only when the kernel runs."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder = builder
        self.value = value

    def __mul__(self, factor: int) -> "LoopIndex":
        return LoopIndex(self.builder, self.builder.mul(self.value, _INT64(factor)))


class Pointer:
    """A place in an array of floats, in the emitted code. Adding an integer moves it by so many entries."""

    def __init__(self, builder: Any, value: Any, element: Any) -> None:
        self.builder = builder
        self.element = element
        self.value = builder.bitcast(value, element.as_pointer())

    def __add__(self, entries: int | LoopIndex) -> "Pointer":
        step = entries.value if isinstance(entries, LoopIndex) else _INT64(entries)
        return Pointer(self.builder, self.builder.gep(self.value, [step], inbounds=True), self.element)

    def load(self, width: int) -> Register:
        return Register(self.builder, self.builder.load(self._as_vector(width), align=_ALIGNMENT))

    def broadcast(self, width: int) -> Register:
        """The one entry here, `width` times."""
        return self.load(1).shuffle([0] * width)

    def zeros(self, width: int) -> Register:
        """A vector of zeros of this array's type."""
        return Register(self.builder, ir.VectorType(self.element, width)([0.0] * width))

    def store(self, register: Register) -> None:
        self.builder.store(register.value, self._as_vector(register.width), align=_ALIGNMENT)

    def _as_vector(self, width: int) -> Any:
        return self.builder.bitcast(self.value, ir.VectorType(self.element, width).as_pointer())


def emit_loop(builder: Any, count: int, body: Callable[[int | LoopIndex], None]) -> None:
    """Emit `for i in range(count): body(i)`."""
    if count == 1:
        body(0)
    elif count > 1:
        with cgutils.for_range(builder, _INT64(count)) as loop:
            body(LoopIndex(builder, loop.index))


def emit_reduction(
    count: int, start: list[Register], body: Callable[[int | LoopIndex, list[Register]], list[Register]]
) -> list[Register]:
    """Emit `for i in range(count): totals = body(i, totals)`, and return the last totals."""
    builder = start[0].builder
    variables = [cgutils.alloca_once_value(builder, each.value) for each in start]  # LLVM keeps them in registers

    def totals() -> list[Register]:
        return [Register(builder, builder.load(variable)) for variable in variables]

    def update(index: int | LoopIndex) -> None:
        for variable, total in zip(variables, body(index, totals()), strict=True):
            builder.store(total.value, variable)

    emit_loop(builder, count, update)
    return totals()


def width_for(count: int, widest: int) -> int:
    """The smallest power of two that is at least `count`, but no more than `widest`."""
    power_of_two = 1 << (count - 1).bit_length()
    return min(widest, power_of_two)


def padded(count: int) -> int:
    """`count` rounded up to whole vectors, and to at least one."""
    return max(1, math.ceil(count / WIDTH)) * WIDTH
