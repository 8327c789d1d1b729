"""The argument `data` of a user's functions: MuJoCo's fields, as views into one block of float64.

`data` is a Numba type that knows the model. So names and shapes are checked while a function compiles, and the entries
that it reads become known. The simulators compute and copy only those.
"""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from numba import extending, types
from numba.core import cgutils, errors
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AttributeTemplate

from es_native.addresses import emit_array
from es_native.arrays import FLOAT64_BYTES
from es_native.jit import PART_OPTIONS, intrinsic

WRITABLE = ("qpos", "qvel", "ctrl")
KINDS = ("body", "joint", "site", "sensor", "actuator")  # `data.body("torso")` and so on give an element

Span = tuple[int, int]  # the first entry in the block, and the end


@dataclass(frozen=True)
class Elements:
    """The elements of one kind in a model, such as its bodies."""

    names: tuple[str, ...]
    spans: dict[str, tuple[Span, ...]]  # by attribute, with one for each element


@dataclass(frozen=True, eq=False)
class Layout:
    """Where each field of one model lies in the block. The fields in `WRITABLE` come first, and then the time."""

    shapes: dict[str, tuple[int, ...]]  # by field, in the block's order
    elements: dict[str, Elements]  # by kind
    describe_unknown: Callable[[str, Any, list[str]], str] = field(repr=False)  # (what, name, choices) -> a message
    read: set[int] = field(default_factory=set, repr=False)  # the entries that the code compiled so far can reach

    def span(self, name: str) -> Span:
        start = 0
        for each, shape in self.shapes.items():
            stop = start + math.prod(shape)
            if each == name:
                return start, stop
            start = stop
        raise KeyError(name)

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes.values())

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()[:16]


class DataType(types.Type):  # type: ignore[misc]
    """The type of `data`. A value is the address of the block."""

    def __init__(self, layout: Layout, is_writable: bool) -> None:
        self.layout = layout
        self.is_writable = is_writable
        super().__init__(f"data{'' if is_writable else ' (read-only)'} {layout.digest}")

    @property
    def key(self) -> Any:
        return self.layout, self.is_writable

    def array_type(self, start: int, dimensions: int) -> Any:
        """The type of a view that begins at this entry."""
        is_writable = self.is_writable and start < self.layout.span("time")[0]
        return types.Array(types.float64, dimensions, "C", readonly=not is_writable)


class _ElementType(types.Type):  # type: ignore[misc]
    """The type of `data.body(name)` and the like. `constant` is the name or the id, if it is known while compiling."""

    def __init__(self, data: DataType, kind: str, constant: str | int | None) -> None:
        self.data = data
        self.kind = kind
        self.constant = constant
        super().__init__(f"{kind}({constant!a}) of {data}")

    @property
    def key(self) -> Any:
        return self.data, self.kind, self.constant

    def unify(self, context: Any, other: Any) -> Any:
        """One variable may hold different elements of a kind."""
        is_same_kind = isinstance(other, _ElementType) and (other.data, other.kind) == (self.data, self.kind)
        return _ElementType(self.data, self.kind, None) if is_same_kind else None

    def can_convert_to(self, context: Any, other: Any) -> Any:
        return Conversion.safe if other == _ElementType(self.data, self.kind, None) else None

    @property
    def elements(self) -> Elements:
        return self.data.layout.elements[self.kind]

    @property
    def possible_ids(self) -> list[int]:
        """Empty if the model has no such element."""
        ids = range(len(self.elements.names))
        if self.constant is None:
            return list(ids)
        return [each for each in ids if self.constant != "" and self.constant in (each, self.elements.names[each])]

    def check_exists(self) -> None:
        if not self.possible_ids:
            names = [name for name in self.elements.names if name]
            raise errors.TypingError(self.data.layout.describe_unknown(self.kind, self.constant, names))


@extending.register_model(DataType)
class _DataModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    """`data` in machine code."""

    def __init__(self, manager: Any, data: DataType) -> None:
        super().__init__(manager, data, cgutils.intp_t)


@extending.register_model(_ElementType)
class _ElementModel(extending.models.StructModel):  # type: ignore[misc]
    """An element in machine code."""

    def __init__(self, manager: Any, element: _ElementType) -> None:
        super().__init__(manager, element, [("address", types.intp), ("id", types.intp)])


@extending.lower_cast(_ElementType, _ElementType)  # type: ignore[untyped-decorator]
def _emit_cast(context: Any, builder: Any, source: _ElementType, target: _ElementType, value: Any) -> Any:
    source.check_exists()
    return value


def data_reader(data: DataType) -> Callable[..., Any]:
    """Make `at(address)`, which gives a kernel the `data` whose block is at that address."""

    @intrinsic
    def at(_: Any, address: Any) -> Any:
        return data(types.intp), lambda context, builder, signature, values: values[0]

    return at


@extending.infer_getattr
class _DataAttributes(AttributeTemplate):  # type: ignore[misc]
    """The types of the fields of `data`."""

    key = DataType

    def generic_resolve(self, data: DataType, name: str) -> Any:
        layout = data.layout
        if name in KINDS:
            return None  # These are methods, which `_define_finder` provides.
        if name not in layout.shapes:
            raise errors.TypingError(layout.describe_unknown("field of data", name, list(layout.shapes)))
        dimensions = len(layout.shapes[name])
        return data.array_type(layout.span(name)[0], dimensions) if dimensions else types.float64


@extending.lower_getattr_generic(DataType)  # type: ignore[untyped-decorator]
def _emit_field(context: Any, builder: Any, data: DataType, block: Any, name: str) -> Any:
    start, stop = data.layout.span(name)
    data.layout.read.update(range(start, stop))
    address = builder.add(block, cgutils.intp_t(FLOAT64_BYTES * start))
    shape = [cgutils.intp_t(length) for length in data.layout.shapes[name]]
    if not shape:
        return builder.load(builder.inttoptr(address, context.get_value_type(types.float64).as_pointer()))
    return emit_array(context, builder, data.array_type(start, len(shape)), address, shape)


@extending.infer_getattr
class _ElementAttributes(AttributeTemplate):  # type: ignore[misc]
    """The types of the fields of an element."""

    key = _ElementType

    def generic_resolve(self, element: _ElementType, name: str) -> Any:
        describe_unknown = element.data.layout.describe_unknown
        elements = element.elements
        element.check_exists()
        if name == "id":
            return types.intp
        if name not in elements.spans:
            raise errors.TypingError(describe_unknown(f"{element.kind} field", name, [*elements.spans, "id"]))
        start, _ = elements.spans[name][0]
        return element.data.array_type(start, 1)


@extending.lower_getattr_generic(_ElementType)  # type: ignore[untyped-decorator]
def _emit_element_field(context: Any, builder: Any, element: _ElementType, value: Any, name: str) -> Any:
    members = cgutils.create_struct_proxy(element)(context, builder, value=value)
    if name == "id":
        return members.id
    spans = element.elements.spans[name]
    start = length = cgutils.intp_t(0)
    for each in element.possible_ids:
        element.data.layout.read.update(range(*spans[each]))
        is_this = builder.icmp_signed("==", members.id, cgutils.intp_t(each))
        start = builder.select(is_this, cgutils.intp_t(FLOAT64_BYTES * spans[each][0]), start)
        length = builder.select(is_this, cgutils.intp_t(spans[each][1] - spans[each][0]), length)
    array_type = element.data.array_type(spans[0][0], 1)
    return emit_array(context, builder, array_type, builder.add(members.address, start), [length])


def _element_maker(element: _ElementType) -> Callable[..., Any]:
    """Make `make(data, id)`, which gives a kernel an element."""

    @intrinsic
    def make(_: Any, data: Any, element_id: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return cgutils.make_anonymous_struct(builder, values)

        return element(data, types.intp), emit

    return make


def _define_finder(kind: str) -> None:
    """Define the method `data.<kind>(key)`. As in `es_native.randomness`, Numba allows no annotations here."""
    missing = f"the model has no {kind} with this name or id"

    @extending.overload_method(DataType, kind, prefer_literal=True, jit_options=PART_OPTIONS)
    def _find(data, key):  # type: ignore[no-untyped-def]
        element = _ElementType(data, kind, key.literal_value if isinstance(key, types.Literal) else None)
        make = _element_maker(element)
        names = element.elements.names or ("",)
        count = len(element.elements.names)
        constant_id = next(iter(element.possible_ids), 0)

        def by_constant(data, key):  # type: ignore[no-untyped-def]
            return make(data, constant_id)

        def by_id(data, key):  # type: ignore[no-untyped-def]
            if not 0 <= key < count:
                raise KeyError(missing)
            return make(data, key)

        def by_name(data, key):  # type: ignore[no-untyped-def]
            for each in range(count):
                if len(key) and names[each] == key:
                    return make(data, each)
            raise KeyError(missing)

        if isinstance(key, types.StringLiteral | types.IntegerLiteral):
            return by_constant
        return by_id if isinstance(key, types.Integer) else by_name


for _kind in KINDS:
    _define_finder(_kind)
