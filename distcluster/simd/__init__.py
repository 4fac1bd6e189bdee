"""A 64-byte vector for numba: 16 float32 or 8 float64 values that stay in registers.

LLVM's own vectoriser cannot keep a tile of a matrix product in registers, nor fuse what follows
it. These operations are plain LLVM vector instructions, which it lowers for whatever CPU it is on.
Offsets count elements from the start of a C-contiguous array, and are not checked. numba has
no float16, so an array of uint16 stands for one.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

from distcluster.simd.jit import OVERLOADED

BYTES = 64
LANES = 16  # In float32.
ROWS_AT_ONCE = 6  # Six vectors of sums, and the two values that they need, fill AVX2's registers.
_INT = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.lanes = dtype, 8 * BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))  # type: ignore[no-untyped-call]


def _operation(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *values)` into a function that compiled code can call.

    `result` maps the argument types to the result's. An array reaches `emit` as its data pointer.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def typer(_: Any, *kinds: Any) -> Any:
            def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
                values = cgutils.unpack_tuple(builder, arguments[0])
                for i, kind in enumerate(kinds):
                    if isinstance(kind, types.Array):
                        values[i] = context.make_array(kind)(context, builder, values[i]).data
                        if kind.dtype == types.uint16:
                            values[i] = builder.bitcast(values[i], ir.HalfType().as_pointer())
                return emit(builder, *values) or context.get_dummy_value()

            if any(isinstance(kind, types.Array) and kind.layout != "C" for kind in kinds):
                return None
            return result(*kinds)(types.StarArgTuple.from_types(kinds)), generate

        return intrinsic(typer)

    return define


def _same(first: Any, *_: Any) -> Any:
    return first


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _bits(element: Any) -> int:
    return 64 if isinstance(element, ir.DoubleType) else 32


def _suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _vector_of(element: Any) -> Any:
    return ir.VectorType(element, 8 * BYTES // _bits(element))


def _shuffle(builder: Any, vector: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, len(lanes))(lanes))


def _spread(builder: Any, value: Any, count: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, _INT(0))
    return _shuffle(builder, single, [0] * count)


def _address(builder: Any, data: Any, offset: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())


def _convert(builder: Any, value: Any, kind: Any) -> Any:
    """Integers are signed. Whatever is narrower than float32 goes by way of it."""
    if value.type == kind:
        return value
    given, wanted = (getattr(x, "element", x) for x in (value.type, kind))
    if ir.FloatType() not in (given, wanted):
        single = ir.VectorType(ir.FloatType(), kind.count)
        return _convert(builder, _convert(builder, value, single), kind)
    if isinstance(given, ir.IntType):
        return builder.sitofp(value, kind)
    if isinstance(wanted, ir.IntType):
        return builder.trunc(builder.fptosi(value, ir.VectorType(_INT, kind.count)), kind)
    wider = isinstance(wanted, ir.DoubleType) or isinstance(given, ir.HalfType)
    return builder.fpext(value, kind) if wider else builder.fptrunc(value, kind)


@_operation(lambda array, _: Vector(array.dtype))
def load(builder: Any, data: Any, offset: Any) -> Any:
    return builder.load(_address(builder, data, offset, _vector_of(data.type.pointee)), align=1)


@_operation(lambda *_: Vector(types.float64))
def load_wide(builder: Any, data: Any, offset: Any) -> Any:
    """Eight values as float64."""
    narrow = _address(builder, data, offset, ir.VectorType(data.type.pointee, 8))
    return _convert(builder, builder.load(narrow, align=1), _vector_of(ir.DoubleType()))


@_operation(lambda *_: Vector(types.float64))
def load_wide_part(builder: Any, data: Any, offset: Any, count: Any) -> Any:
    """The first `count` of eight values as float64, then zeros. No other memory is touched."""
    kind = ir.VectorType(data.type.pointee, 8)
    limit = _spread(builder, builder.trunc(count, _INT), 8)
    mask = builder.icmp_signed("<", ir.VectorType(_INT, 8)(list(range(8))), limit)
    address, name = _address(builder, data, offset, kind), f"llvm.masked.load.{_suffix(kind)}.p0"
    values = _call(builder, name, kind, address, _INT(1), mask, kind(None))
    return _convert(builder, values, _vector_of(ir.DoubleType()))


@_operation(lambda *_: types.none)
def store(builder: Any, data: Any, offset: Any, vector: Any) -> None:
    """Write each lane, converted to the array's type."""
    kind = ir.VectorType(data.type.pointee, vector.type.count)
    builder.store(_convert(builder, vector, kind), _address(builder, data, offset, kind), align=1)


@_operation(lambda *_: types.none)
def accumulate(builder: Any, data: Any, offset: Any, vector: Any) -> None:
    """Add each lane to an array, in the array's precision."""
    kind = ir.VectorType(data.type.pointee, vector.type.count)
    address = _address(builder, data, offset, kind)
    sums = builder.fadd(builder.load(address, align=1), _convert(builder, vector, kind))
    builder.store(sums, address, align=1)


@_operation(lambda array, _: Vector(array.dtype))
def broadcast(builder: Any, data: Any, offset: Any) -> Any:
    """One element of an array in every lane."""
    value = builder.load(builder.gep(data, [offset]))
    return _spread(builder, value, _vector_of(value.type).count)


@_operation(lambda array, _: Vector(array.dtype))
def full_like(builder: Any, data: Any, value: Any) -> Any:
    """A float in every lane, with the array's type."""
    element = data.type.pointee
    return _spread(builder, _convert(builder, value, element), _vector_of(element).count)


@_operation(lambda *_: types.none)
def transpose_8x8(
    builder: Any, source: Any, at: Any, step: Any, target: Any, to: Any, stride: Any
) -> None:
    """Copy a square whose rows are `step` apart to one whose rows are `stride` apart."""
    kind = ir.VectorType(source.type.pointee, 8)

    def row(data: Any, offset: Any, spacing: Any, i: int) -> Any:
        return _address(
            builder, data, builder.add(offset, builder.mul(spacing, spacing.type(i))), kind
        )

    rows = [builder.load(row(source, at, step, i), align=1) for i in range(8)]
    for size in (1, 2, 4):  # Swap the off-diagonal blocks of each size.
        for i in (i for i in range(8) if not i & size):
            low = [j + 8 - size if j & size else j for j in range(8)]
            masks = (ir.VectorType(_INT, 8)([j + shift for j in low]) for shift in (0, size))
            rows[i], rows[i + size] = [
                builder.shuffle_vector(rows[i], rows[i + size], m) for m in masks
            ]
    for i in range(8):
        builder.store(rows[i], row(target, to, stride, i), align=1)


@_operation(_same)
def add_pair_products(builder: Any, sums: Any, rows: Any, at: Any, panel: Any, offset: Any) -> Any:
    """Add to 16 int32 sums the dot product of one pair of int16 with each of 16 pairs.

    That is one instruction for twice the products of a float32 one. Arrays are int32, a pair each.
    """
    pair = _spread(builder, builder.load(builder.gep(rows, [at])), LANES)
    pairs = builder.load(_address(builder, panel, offset, sums.type), align=1)
    return _add_pairs(builder, sums, pair, pairs)


def _add_pairs(builder: Any, sums: Any, left: Any, right: Any) -> Any:
    shorts, wide = ir.VectorType(ir.IntType(16), 2 * LANES), ir.VectorType(_INT, 2 * LANES)
    products = builder.mul(*(builder.sext(builder.bitcast(x, shorts), wide) for x in (left, right)))
    even, odd = (_shuffle(builder, products, range(i, 2 * LANES, 2)) for i in (0, 1))
    return builder.add(sums, builder.add(even, odd))


@_operation(lambda _: Vector(types.float32))
def to_float(builder: Any, integers: Any) -> Any:
    return builder.sitofp(integers, _vector_of(ir.FloatType()))


@_operation(lambda *_: types.none)
def store_shorts(builder: Any, data: Any, offset: Any, vector: Any) -> None:
    """Round 16 float32 values to int16, and write them as 8 pairs of an int32 array."""
    # Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
    bits = builder.bitcast(
        builder.fadd(vector, vector.type([1.5 * 2**23] * LANES)), ir.VectorType(_INT, LANES)
    )
    shorts = builder.trunc(bits, ir.VectorType(ir.IntType(16), LANES))
    builder.store(shorts, _address(builder, data, offset, shorts.type), align=1)


@_operation(_same)
def shift_in(builder: Any, before: Any, vector: Any) -> Any:
    """Move each lane up by one. The last lane of `before` comes in."""
    count = vector.type.count
    mask = ir.VectorType(_INT, count)(list(range(count - 1, 2 * count - 1)))
    return builder.shuffle_vector(before, vector, mask)


@_operation(lambda _: Vector(types.int32))
def integers(builder: Any, value: Any) -> Any:
    """An int32 in every lane."""
    return _spread(builder, builder.trunc(value, _INT), LANES)


@_operation(_same)
def sqrt(builder: Any, x: Any) -> Any:
    return _call(builder, f"llvm.sqrt.{_suffix(x.type)}", x.type, x)


@_operation(lambda *_: types.none)
def prefetch(builder: Any, data: Any, offset: Any) -> None:
    address = _address(builder, data, offset, ir.IntType(8))
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(3), _INT(1))


def _fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.{_suffix(a.type)}", a.type, a, b, c)


def _minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _across(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        while (half := vector.type.count // 2) > 0:
            low, high = range(half), range(half, 2 * half)
            vector = combine(
                builder, _shuffle(builder, vector, low), _shuffle(builder, vector, high)
            )
        return builder.extract_element(vector, _INT(0))

    return _operation(lambda vector: vector.dtype)(emit)


fma = _operation(_same)(_fma)
minimum = _operation(_same)(_minimum)
maximum = _operation(_same)(_maximum)
smallest = _across(_minimum)
total = _across(ir.IRBuilder.fadd)


@_operation(lambda *_: types.int64)
def at_most(builder: Any, a: Any, b: Any) -> Any:
    """An integer whose bit `i` says whether `a[i] <= b[i]`."""
    bits = builder.bitcast(builder.fcmp_ordered("<=", a, b), ir.IntType(a.type.count))
    return builder.zext(bits, ir.IntType(64))


@_operation(lambda a, b, then, _: then)
def where_at_most(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<=", a, b), then, otherwise)


@_operation(lambda _, then, __: then)
def where_bits(builder: Any, bits: Any, then: Any, otherwise: Any) -> Any:
    mask = ir.VectorType(ir.IntType(1), then.type.count)
    chosen = builder.bitcast(builder.trunc(bits, ir.IntType(mask.count)), mask)
    return builder.select(chosen, then, otherwise)


@_operation(lambda _: types.int64)
def lowest_bit(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, ir.IntType(1)(0))


@_operation(_same)
def exp(builder: Any, x: Any) -> Any:
    """e^x for x <= 0, to rounding. It is zero below about 1e-30 (1e-260 in float64).

    The cut keeps subnormal numbers, which are many times slower on some CPUs, out of what follows.
    """
    single = _bits(x.type.element) == 32
    mantissa, bias, terms, cut = (23, 127, 7, -69.0) if single else (52, 1023, 13, -600.0)
    integers = ir.VectorType(ir.IntType(_bits(x.type.element)), x.type.count)

    def constant(value: float, kind: Any = x.type) -> Any:
        return kind([value] * kind.count)

    # Adding 1.5 * 2^mantissa rounds x / ln 2 to an integer m, and leaves it in the low bits.
    rounder = constant(1.5 * 2.0**mantissa + bias)
    shifted = _fma(builder, x, constant(1 / math.log(2)), rounder)
    m = builder.fsub(shifted, rounder)
    rest = _fma(builder, m, constant(-355 / 512), x)  # ln 2 in two parts; the first is exact.
    rest = _fma(builder, m, constant(2.121944400546905827679e-4), rest)
    series = constant(1 / math.factorial(terms))
    for power in reversed(range(terms)):
        series = _fma(builder, series, rest, constant(1 / math.factorial(power)))
    scale = builder.shl(builder.bitcast(shifted, integers), constant(mantissa, integers))
    value = builder.fmul(series, builder.bitcast(scale, x.type))
    return builder.select(builder.fcmp_ordered(">", x, constant(cut)), value, constant(0.0))


def _define_operator(symbol: Any, emit: Any) -> None:
    operation = _operation(_same)(emit)

    def choose(a: Any, b: Any) -> Any:
        return (lambda a, b: operation(a, b)) if isinstance(a, Vector) and a == b else None

    overload(symbol, strict=False, jit_options=OVERLOADED)(choose)


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
