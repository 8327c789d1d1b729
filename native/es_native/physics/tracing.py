"""Records arithmetic on vectors of lanes, so that the physics can be written as plain Python.

A number is either a Python float, which is known now, or a `TracedValue`, which is known only when the code runs.
Floats are folded: a product with 0 and a sum with 0 leave no instruction. That is how one derivation in three
dimensions gives a planar model planar code.

Python's `if` and `for` run while tracing, and so are unrolled. `Trace.when`, `Trace.loop` and `Trace.count` become
branches and loops in the code.

The order in which operations are traced decides the order of the additions in the code, and so the bits of a run.
"""

import contextlib
import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_ROUNDING = 1e-14  # a constant this close to 0 or 1 counts as 0 or 1; rotations leave such errors


class Kind(enum.Enum):
    """The type of a traced value."""

    SINGLE = enum.auto()  # a float32 in each lane
    DOUBLE = enum.auto()  # a float64 in each lane
    MASK = enum.auto()  # true or false in each lane
    FLAG = enum.auto()  # true or false, for the whole vector
    INDEX = enum.auto()  # an integer, for the whole vector


@dataclass(eq=False, slots=True)
class TracedValue:
    """An instruction, and its result: one number in each lane. An operation on float32 and float64 gives float64."""

    trace: "Trace"
    number: int  # how many were traced before it
    block: int
    operation: str
    kind: Kind
    operands: tuple[Any, ...]

    def __add__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, np.ndarray) else _add(self, other)

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __mul__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, np.ndarray) else _multiply(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Any:
        if isinstance(other, TracedValue):
            return _arithmetic("divide", self, other)
        return self * (1 / other)

    def __rtruediv__(self, other: Any) -> Any:
        return _arithmetic("divide", other, self)

    def __neg__(self) -> Any:
        if self.operation == "negate":
            return self.operands[0]
        return _arithmetic("negate", self)

    def __abs__(self) -> "TracedValue":
        return _arithmetic("abs", self)

    def __lt__(self, other: Any) -> "TracedValue":
        return _compare("less", self, other)

    def __gt__(self, other: Any) -> "TracedValue":
        return _compare("less", other, self)

    def __and__(self, other: Any) -> Any:
        return self.trace.record("and", Kind.MASK, self, other)

    def __or__(self, other: Any) -> Any:
        return self.trace.record("or", Kind.MASK, self, other)

    def __xor__(self, other: Any) -> Any:
        return self.trace.record("xor", Kind.MASK, self, other)

    __rand__ = __and__
    __ror__ = __or__

    def __invert__(self) -> Any:
        return self ^ True

    def __bool__(self) -> bool:
        raise TypeError("a traced value is not known yet; use `where` or `Trace.when`")


@dataclass(eq=False)
class Variable:
    """Memory that the code may write more than once: one value, or `length` of them.

    It starts a call with no defined content, unless it is `persistent`. Then it keeps its content from the call before.
    A variable with a `row` is that row of the table which the caller reads and writes.
    """

    trace: "Trace"
    kind: Kind
    length: int = 1
    persistent: bool = False
    row: int | None = None

    def get(self, index: TracedValue | int = 0) -> TracedValue:
        return self.trace.load(self, index)

    def set(self, value: Any, index: TracedValue | int = 0) -> None:
        self.trace.store(self, index, convert(value, self.kind))


class Variables:
    """A variable for each entry of an array."""

    def __init__(self, trace: "Trace", kinds: list[Kind], length: int = 1, persistent: bool = False) -> None:
        self._entries = [Variable(trace, kind, length, persistent) for kind in kinds]

    def get(self, index: TracedValue | int = 0) -> Any:
        return np.array([entry.get(index) for entry in self._entries], object)

    def set(self, values: Any, index: TracedValue | int = 0) -> None:
        for entry, value in zip(self._entries, values, strict=True):
            entry.set(value, index)

    def add(self, values: Any) -> None:
        for entry, value in zip(self._entries, values, strict=True):
            entry.set(entry.get() + value)


@dataclass
class LoopCondition:
    """What the body of `Trace.loop` sets: the loop repeats while `again` is true in any lane."""

    again: Any = False


@dataclass(eq=False)
class Trace:
    """The instructions so far. A block is a run of them without a branch.

    A value may be used after its block, even outside its branch or loop. It then has the content from the last time
    that the block ran.
    """

    real: Kind  # the precision of the physics
    instructions: list[TracedValue] = field(default_factory=list)
    _block: int = 0  # the one that is being traced
    _block_count: int = 1
    _loop_depth: int = 0
    _hoisted: dict[tuple[Any, ...], TracedValue] = field(default_factory=dict)  # from loops to the first block
    # What this block has computed, and what it knows the variables to hold at each index.
    _known: dict[tuple[Any, ...], TracedValue] = field(default_factory=dict)
    _content: dict[Variable, dict[Any, TracedValue]] = field(default_factory=dict)

    def variable(self, initial: Any, kind: Kind | None = None) -> Variable:
        variable = Variable(self, kind or self.real)
        variable.set(initial)
        return variable

    def variables(self, initial: Any) -> Variables:
        """A variable for each entry of `initial`, with that entry's precision."""
        kinds = [_common_kind(self, each) for each in initial]
        variables = Variables(self, kinds)
        variables.set(initial)
        return variables

    @contextlib.contextmanager
    def when(self, flag: TracedValue) -> Iterator[None]:
        """Run the body only if `flag` holds. It runs in all lanes, so it must not change those that do not need it."""
        body = self._new_block()
        after = self._new_block()
        self._branch(flag, body, after)
        self._begin(body)
        yield
        self._jump(after)
        self._begin(after)

    @contextlib.contextmanager
    def loop(self) -> Iterator[LoopCondition]:
        """Run the body at least once."""
        body = self._new_block()
        after = self._new_block()
        self._jump(body)
        self._begin(body)
        loop = LoopCondition()
        self._loop_depth += 1
        yield loop
        self._loop_depth -= 1
        self._branch(any_lane(loop.again), body, after)
        self._begin(after)

    @contextlib.contextmanager
    def count(self, stop: TracedValue) -> Iterator[TracedValue]:
        """Run the body for each index from 0 to `stop` - 1."""
        counter = self.variable(0, Kind.INDEX)
        test = self._new_block()
        body = self._new_block()
        after = self._new_block()
        self._jump(test)
        self._begin(test)
        self._branch(counter.get() < stop, body, after)
        self._begin(body)
        yield counter.get()
        counter.set(counter.get() + 1)
        self._jump(test)
        self._begin(after)

    def record(self, operation: str, kind: Kind, *operands: Any) -> TracedValue:
        """The result of an instruction, which is added unless this block has it already.

        An instruction in a loop whose operands all come from the first block goes there too, and so runs only once.
        """
        key = (operation, kind, *operands)
        if self._loop_depth and all(each.block == 0 for each in operands if isinstance(each, TracedValue)):
            if key not in self._hoisted:
                self._hoisted[key] = self._hoist(operation, kind, *operands)
            return self._hoisted[key]
        if key not in self._known:
            self._known[key] = self._append(operation, kind, *operands)
        return self._known[key]

    def load(self, variable: Variable, index: TracedValue | int) -> TracedValue:
        content = self._content.setdefault(variable, {})
        if index not in content:
            content[index] = self._append("load", variable.kind, variable, index)
        return content[index]

    def store(self, variable: Variable, index: TracedValue | int, value: Any) -> None:
        self._append("store", variable.kind, variable, index, value)
        self._content[variable] = {index: value} if isinstance(value, TracedValue) else {}

    def _append(self, operation: str, kind: Kind, *operands: Any) -> TracedValue:
        value = TracedValue(self, len(self.instructions), self._block, operation, kind, operands)
        self.instructions.append(value)
        return value

    def _hoist(self, operation: str, kind: Kind, *operands: Any) -> TracedValue:
        """Add an instruction to the first block, before the branch that ends it."""
        value = TracedValue(self, len(self.instructions), 0, operation, kind, operands)
        end = next(place for place, each in enumerate(self.instructions) if each.operation == "branch")
        self.instructions.insert(end, value)
        return value

    def _new_block(self) -> int:
        block = self._block_count
        self._block_count += 1
        return block

    def _branch(self, flag: TracedValue | bool, if_true: int, if_false: int) -> None:
        """End this block."""
        self._append("branch", Kind.FLAG, flag, if_true, if_false)

    def _jump(self, block: int) -> None:
        self._branch(True, block, block)

    def _begin(self, block: int) -> None:
        """Go on tracing in another block."""
        self._block = block
        self._known.clear()
        self._content.clear()
        self._append("label", Kind.FLAG)


def is_zero(x: Any) -> bool:
    """Whether x is known now to be 0."""
    return not isinstance(x, TracedValue) and bool(abs(x) < _ROUNDING)


def convert(x: Any, kind: Kind) -> Any:
    if not isinstance(x, TracedValue) or x.kind == kind:
        return x
    return x.trace.record("convert", kind, x)


def narrow(x: Any) -> Any:
    """x in the precision of the physics, which is float32 except in tests of accuracy."""
    return convert(x, x.trace.real) if isinstance(x, TracedValue) else x


def where(mask: Any, if_true: Any, if_false: Any) -> Any:
    """A choice in each lane. Unlike a product with 0, it lets no NaN through."""
    if not isinstance(mask, TracedValue):
        return if_true if mask else if_false
    kind = _common_kind(mask.trace, if_true, if_false)
    return mask.trace.record("select", kind, mask, convert(if_true, kind), convert(if_false, kind))


def any_lane(mask: TracedValue) -> TracedValue:
    return mask.trace.record("any", Kind.FLAG, mask)


def equal(x: TracedValue, y: TracedValue | float) -> TracedValue:
    return _compare("equal", x, y)


def sqrt(x: Any) -> Any:
    return _arithmetic("sqrt", x) if isinstance(x, TracedValue) else math.sqrt(x)


def multiply_add(x: Any, y: Any, z: Any) -> TracedValue:
    """x × y + z, without folding: a constant stays as it is, however small."""
    return _arithmetic("add", _arithmetic("multiply", x, y), z)


def nearest_integer(x: TracedValue) -> TracedValue:
    return _arithmetic("round", x)


def unsigned(x: TracedValue) -> TracedValue:
    """y if x was traced as -y, and otherwise x."""
    value: TracedValue = x.operands[0] if _is_negated(x) else x
    return value


def _add(x: TracedValue, y: Any) -> Any:
    """Signs are moved outwards and operands sorted, so that equal sums are found to be equal."""
    if x.kind == Kind.INDEX:
        return x.trace.record("add", Kind.INDEX, x, y)
    if is_zero(y):
        return x
    if not isinstance(y, TracedValue):
        if _is_negated(x):
            return -_arithmetic("add", -x, -float(y))
        return _arithmetic("add", x, float(y))
    first, second = sorted([x, y], key=lambda value: unsigned(value).number)
    opposite = _is_negated(first) != _is_negated(second)
    if opposite and unsigned(first) is unsigned(second):
        return 0.0
    total = _arithmetic("subtract" if opposite else "add", unsigned(first), unsigned(second))
    return -total if _is_negated(first) else total


def _multiply(x: TracedValue, y: Any) -> Any:
    """Signs are moved outwards and factors sorted, as in `_add`."""
    if is_zero(y):
        return 0.0
    if isinstance(y, TracedValue):
        negative = _is_negated(x) != _is_negated(y)
        factors = sorted([unsigned(x), unsigned(y)], key=lambda value: value.number)
        product = _arithmetic("multiply", *factors)
    else:
        negative = _is_negated(x) != (y < 0)
        is_unit = is_zero(abs(y) - 1)
        product = unsigned(x) if is_unit else _arithmetic("multiply", unsigned(x), abs(float(y)))
    return -product if negative else product


def _is_negated(x: TracedValue) -> bool:
    return x.operation == "negate"


def _arithmetic(operation: str, *operands: Any) -> TracedValue:
    trace = _trace_of(*operands)
    kind = _common_kind(trace, *operands)
    return trace.record(operation, kind, *(convert(each, kind) for each in operands))


def _compare(operation: str, x: Any, y: Any) -> TracedValue:
    trace = _trace_of(x, y)
    kind = _common_kind(trace, x, y)
    result = Kind.FLAG if kind == Kind.INDEX else Kind.MASK
    return trace.record(operation, result, convert(x, kind), convert(y, kind))


def _trace_of(*operands: Any) -> Trace:
    return next(each.trace for each in operands if isinstance(each, TracedValue))


def _common_kind(trace: Trace, *operands: Any) -> Kind:
    kinds = [each.kind for each in operands if isinstance(each, TracedValue)]
    if Kind.DOUBLE in kinds:
        return Kind.DOUBLE
    return kinds[0] if kinds else trace.real
