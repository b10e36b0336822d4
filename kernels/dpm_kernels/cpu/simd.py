"""Explicit vector code for numba, written as ordinary Python.

A `@traced` function runs once, at compile time. Its arrays arrive as `Memory` and its numbers as `Value`, and
whatever it does with them is emitted as straight-line LLVM code. Python loops, lists and recursion therefore
cost nothing, and what they hold stays in registers. numba alone vectorises simple loops, but cannot keep a
block of sums in registers or transpose one.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, codegen, config, types
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8
"""float32 values in a vector register."""

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FUSED = ("contract", "nsz")


def kernel(function: Function) -> Function:
    """Compile with a disk cache, without the GIL, and without reference counting: a kernel cannot allocate."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)(function))


class Value:
    """A number or a vector in a register. Scalars broadcast against vectors."""

    def __init__(self, builder: ir.IRBuilder, register: ir.Value) -> None:
        self.builder, self.register = builder, register

    def _like(self, other: "Operand") -> ir.Value:
        kind = self.register.type
        if not isinstance(other, Value):
            return ir.Constant(kind, [other] * kind.count if isinstance(kind, ir.VectorType) else other)
        return other.register if other.register.type == kind else other.splat(kind.count).register

    def _arithmetic(self, name: str, other: "Operand") -> "Value":
        if isinstance(getattr(self.register.type, "element", self.register.type), ir.IntType):
            return Value(self.builder, getattr(self.builder, name)(self.register, self._like(other)))
        return Value(self.builder, getattr(self.builder, "f" + name)(self.register, self._like(other), flags=_FUSED))

    def __add__(self, other: "Operand") -> "Value":
        return self._arithmetic("add", other)

    def __sub__(self, other: "Operand") -> "Value":
        return self._arithmetic("sub", other)

    def __mul__(self, other: "Operand") -> "Value":
        return self._arithmetic("mul", other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self._arithmetic("div", other)

    def __mod__(self, other: int) -> "Value":
        return self._arithmetic("urem", other)

    __radd__, __rmul__ = __add__, __mul__

    def __gt__(self, other: "Operand") -> "Value":
        integer = isinstance(self.register.type, ir.IntType)
        compare = self.builder.icmp_signed if integer else self.builder.fcmp_ordered
        return Value(self.builder, compare(">", self.register, self._like(other)))

    def __abs__(self) -> "Value":
        return self._call("fabs")

    def sqrt(self) -> "Value":
        return self._call("sqrt")

    def rsqrt(self) -> "Value":
        return self.full(1.0) / self.sqrt()

    def _call(self, name: str) -> "Value":
        kind = self.register.type
        return Value(self.builder, _call(self.builder, f"llvm.{name}.v{kind.count}f32", kind, self.register))

    def replace(self, where: "Value", other: "Operand") -> "Value":
        return Value(self.builder, self.builder.select(where.register, self._like(other), self.register))

    def maximum(self, other: "Value") -> "Value":
        return self.replace(other > self, other)

    def minimum(self, other: "Operand") -> "Value":
        return self.replace(self > other, other)

    def full(self, constant: float) -> "Value":
        return Value(self.builder, self._like(constant))

    def lanes(self, constants: Sequence[float]) -> "Value":
        return Value(self.builder, ir.Constant(self.register.type, list(map(float, constants))))

    def splat(self, lanes: int = LANES) -> "Value":
        single = self.builder.insert_element(ir.VectorType(self.register.type, 1)(None), self.register, _INT(0))
        return Value(self.builder, single).shuffle([0] * lanes)

    def shuffle(self, order: Sequence[int], other: "Value | None" = None) -> "Value":
        """Pick lanes from this vector, followed by `other`."""
        mask = ir.VectorType(_INT, len(order))(list(order))
        return Value(self.builder, self.builder.shuffle_vector(self.register, (other or self).register, mask))

    def across(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """All the lanes combined, in every lane."""
        result, lanes = self, self.register.type.count
        for bit in range(lanes.bit_length() - 1):
            result = combine(result, result.shuffle([lane ^ (1 << bit) for lane in range(lanes)]))
        return result

    def total(self) -> "Value":
        return self.across(Value.__add__)

    def widened(self) -> "Value":
        """A vector of integers in 64 bits."""
        kind = ir.VectorType(ir.IntType(64), self.register.type.count)
        return Value(self.builder, self.builder.sext(self.register, kind))

    def then(self) -> AbstractContextManager[None]:
        """`with condition.then():` emits a branch."""
        return cast(AbstractContextManager[None], self.builder.if_then(self.register))


Operand = Value | float
Index = Value | int


class Memory:
    """An array, addressed by element from its first. uint16 arrays hold half-precision numbers."""

    def __init__(self, builder: ir.IRBuilder, pointer: ir.Value, dtype: Any) -> None:
        self.builder, self.pointer = builder, pointer
        self.element = ir.HalfType() if dtype == types.uint16 else pointer.type.pointee

    def _address(self, index: Index, kind: ir.Type) -> ir.Value:
        offset = index.register if isinstance(index, Value) else ir.IntType(64)(index)
        return self.builder.bitcast(self.builder.gep(self.pointer, [offset]), kind.as_pointer())

    def __getitem__(self, index: Index) -> Value:
        """One number."""
        loaded = self.builder.load(self._address(index, self.element))
        integer = isinstance(self.element, ir.IntType)
        return Value(self.builder, self.builder.sext(loaded, ir.IntType(64)) if integer else loaded)

    def load(self, index: Index = 0, lanes: int = LANES) -> Value:
        loaded = self.builder.load(self._address(index, ir.VectorType(self.element, lanes)), align=1)
        if isinstance(self.element, ir.IntType):
            return Value(self.builder, loaded)
        return Value(self.builder, self.builder.fpext(loaded, ir.VectorType(_FLOAT, lanes)))

    def store(self, index: Index, value: Value) -> None:
        kind = ir.VectorType(self.element, value.register.type.count)
        convert = self.builder.fptosi if self.element == _INT else self.builder.fptrunc
        converted = value.register if value.register.type == kind else convert(value.register, kind)
        self.builder.store(converted, self._address(index, kind), align=1)

    def add(self, index: Index, value: Value, first: Value, stop: Value) -> None:
        """Add lanes `first` up to `stop` of a vector in place, touching no memory under the others."""
        builder, kind = self.builder, value.register.type
        lane = ir.VectorType(_INT, LANES)(list(range(LANES)))
        low, high = (Value(builder, builder.trunc(edge.register, _INT)).splat().register for edge in (first, stop))
        mask = builder.and_(builder.icmp_signed(">=", lane, low), builder.icmp_signed("<", lane, high))
        address, suffix = self._address(index, kind), f"v{LANES}f32.p0"
        old = _call(builder, f"llvm.masked.load.{suffix}", kind, address, _INT(4), mask, kind(None))
        new = (value + Value(builder, old)).register
        _call(builder, f"llvm.masked.store.{suffix}", ir.VoidType(), new, address, _INT(4), mask)

    def prefetch(self, index: Index) -> None:
        address = self._address(index, ir.IntType(8))
        _call(self.builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(2), _INT(1))


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def zeros(like: Value, count: int, lanes: int = LANES) -> list[Value]:
    return [Value(like.builder, ir.VectorType(_FLOAT, lanes)(None))] * count


def fold(count: Value, start: Sequence[Value], step: Callable[[Value, list[Value]], Sequence[Value]]) -> list[Value]:
    """A loop whose length is known only at run time: `state = step(index, state)`, with the state in registers."""
    builder = count.builder
    slots = [cgutils.alloca_once_value(builder, value.register) for value in start]
    with cgutils.for_range(builder, count.register) as loop:
        state = step(Value(builder, loop.index), [Value(builder, builder.load(slot)) for slot in slots])
        for slot, value in zip(slots, state):
            builder.store(value.register, slot)
    return [Value(builder, builder.load(slot)) for slot in slots]


def transpose(rows: Sequence[Value]) -> list[Value]:
    """The columns of a square block of vectors, by log2(LANES) perfect shuffles."""
    half = LANES // 2
    low = [lane // 2 + LANES * (lane % 2) for lane in range(LANES)]
    orders = (low, [lane + half for lane in low])
    for _ in range(half.bit_length()):
        rows = [upper.shuffle(order, lower) for upper, lower in zip(rows[:half], rows[half:]) for order in orders]
    return list(rows)


def total(values: Sequence[Value]) -> Value:
    """Sum in pairs, which keeps chains of dependent additions short."""
    half = len(values) // 2
    return total(values[:half]) + total(values[half:]) if half else values[0]


def traced(function: Callable[..., None]) -> Callable[..., None]:
    """Make a function of `Memory` and `Value` arguments callable from a kernel, with arrays and numbers."""

    def typer(typing_context: Any, *kinds: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, packed: Any) -> None:
            def wrap(kind: Any, register: ir.Value) -> Memory | Value:
                if isinstance(kind, types.Array):
                    return Memory(builder, context.make_array(kind)(context, builder, register).data, kind.dtype)
                plain = types.float32 if isinstance(kind, types.Float) else types.int64
                return Value(builder, context.cast(builder, register, kind, plain))

            function(*map(wrap, kinds, cgutils.unpack_tuple(builder, packed[0])))

        return types.void(types.StarArgTuple.from_types(kinds)), emit

    typer.__name__ = function.__name__
    return cast(Callable[..., None], intrinsic(typer))
