"""Vector arithmetic written as LLVM instructions.

Numba's own loops leave most of a core's vector units idle on small networks. Code that runs on these classes computes
nothing: it emits the instructions of a kernel. LLVM splits a wide vector for AVX2 or NEON, with the same result.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self

from llvmlite import ir
from numba.core import cgutils

FLOAT, DOUBLE = ir.FloatType(), ir.DoubleType()
_INDEX, _LANE = ir.IntType(64), ir.IntType(32)


class Vector:
    """Floats in a register. A Python number as an operand stands for a vector full of it."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value
        self.width: int = value.type.count

    def __add__(self, other: "Vector | float") -> Self:
        return self._new(self.builder.fadd(self.value, self._operand(other)))

    def __sub__(self, other: "Vector | float") -> Self:
        return self._new(self.builder.fsub(self.value, self._operand(other)))

    def __mul__(self, other: "Vector | float") -> Self:
        return self._new(self.builder.fmul(self.value, self._operand(other)))

    def __truediv__(self, other: "Vector | float") -> Self:
        return self._new(self.builder.fdiv(self.value, self._operand(other)))

    def __abs__(self) -> Self:
        return self._call("fabs")

    def times_plus(self, factor: "Vector | float", addend: "Vector | float") -> Self:
        """self * factor + addend, in one rounding where the processor can."""
        return self._call("fmuladd", factor, addend)

    def at_least(self, low: "Vector | float") -> Self:
        return self._choose(">", low)

    def at_most(self, high: "Vector | float") -> Self:
        return self._choose("<", high)

    def full(self, number: float) -> Self:
        """A vector of this shape that holds `number`."""
        return self._new(self._operand(number))

    def all_within(self, bound: float) -> Any:
        """An LLVM boolean: no entry is NaN, or further than `bound` from zero."""
        bits = ir.IntType(self.width)
        outside = self.builder.fcmp_unordered(">", abs(self).value, self._operand(bound))
        return self.builder.icmp_unsigned("==", self.builder.bitcast(outside, bits), bits(0))

    def pick(self, indices: Sequence[int | None]) -> Self:
        """Rearrange the entries. None gives a zero."""
        mask = ir.VectorType(_LANE, len(indices))([self.width if index is None else index for index in indices])
        return self._new(self.builder.shuffle_vector(self.value, self._operand(0.0), mask))

    def narrow(self) -> Self:
        """From float64 to float32."""
        return self._new(self.builder.fptrunc(self.value, ir.VectorType(FLOAT, self.width)))

    def _new(self, value: Any) -> Self:
        return type(self)(self.builder, value)

    def _operand(self, other: "Vector | float") -> Any:
        return other.value if isinstance(other, Vector) else self.value.type([float(other)] * self.width)

    def _choose(self, relation: str, other: "Vector | float") -> Self:
        bound = self._operand(other)  # a NaN gives way to the bound, which makes this one min or max instruction
        return self._new(self.builder.select(self.builder.fcmp_ordered(relation, self.value, bound), self.value, bound))

    def _call(self, name: str, *others: "Vector | float") -> Self:
        kind = self.value.type
        symbol = f"llvm.{name}.v{self.width}{kind.element.intrinsic_name}"
        signature = ir.FunctionType(kind, [kind] * (1 + len(others)))
        function = cgutils.get_or_insert_function(self.builder.module, signature, symbol)
        return self._new(self.builder.call(function, [self.value, *map(self._operand, others)]))


class Index:
    """An integer that is known only when the kernel runs."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def __mul__(self, factor: int) -> "Index":
        return Index(self.builder, self.builder.mul(self.value, _INDEX(factor)))


class Pointer:
    """A place in an array of floats. Adding an integer moves it by so many entries."""

    def __init__(self, builder: Any, value: Any, element: Any) -> None:
        self.builder, self.element = builder, element
        self.value = builder.bitcast(value, element.as_pointer())

    def __add__(self, entries: int | Index) -> "Pointer":
        step = entries.value if isinstance(entries, Index) else _INDEX(entries)
        return Pointer(self.builder, self.builder.gep(self.value, [step], inbounds=True), self.element)

    def load(self, width: int) -> Vector:
        return Vector(self.builder, self.builder.load(self._as_vector(width), align=4))

    def repeat(self, width: int) -> Vector:
        """The one entry here, `width` times."""
        return self.load(1).pick([0] * width)

    def zeros(self, width: int) -> Vector:
        return Vector(self.builder, ir.VectorType(self.element, width)([0.0] * width))

    def store(self, vector: Vector) -> None:
        self.builder.store(vector.value, self._as_vector(vector.width), align=4)

    def _as_vector(self, width: int) -> Any:
        return self.builder.bitcast(self.value, ir.VectorType(self.element, width).as_pointer())


def repeat(builder: Any, count: int, body: Callable[[int | Index], None]) -> None:
    """Emit `body(i)` for i in range(count)."""
    if count == 1:
        body(0)
    elif count:
        with cgutils.for_range(builder, _INDEX(count)) as loop:
            body(Index(builder, loop.index))


def fold(count: int, start: list[Vector], body: Callable[[int | Index, list[Vector]], list[Vector]]) -> list[Vector]:
    """Emit `vectors = body(i, vectors)` for i in range(count). The vectors stay in registers."""
    builder = start[0].builder
    slots = [cgutils.alloca_once_value(builder, vector.value) for vector in start]

    def current() -> list[Vector]:
        return [Vector(builder, builder.load(slot)) for slot in slots]

    def advance(index: int | Index) -> None:
        for slot, vector in zip(slots, body(index, current()), strict=True):
            builder.store(vector.value, slot)

    repeat(builder, count, advance)
    return current()


def width_for(count: int, widest: int) -> int:
    """The narrowest vector that holds `count` entries, up to `widest`."""
    return min(widest, 1 << (count - 1).bit_length())


def padded(count: int) -> int:
    """Room for `count` entries in whole vectors."""
    return max(16, -(-count // 16) * 16)
