"""A vector of eight float64s for Numba kernels, with + - * / and the functions below.

Auto-vectorization pays only for long loops, and a sentence's loops are short. These LLVM vectors compile to the
processor's own: AVX-512, AVX2 or NEON. An `index` is an int or a tuple of ints, and addresses the first of consecutive
elements, without a bounds check. Arrays may be float32 or float64. A scalar in place of a vector is broadcast.
"""

import sys
from math import factorial, inf
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from treeler_torch.numba_support.jit import inline, subroutine
from treeler_torch.numba_support.vector_codegen import (
    DOUBLE_VECTOR,
    INT64,
    INTEGER_VECTOR,
    LANES,
    VECTOR_TYPE,
    ArrayAccess,
    Emitter,
    define_operation,
)

Vector = Any
Array = np.ndarray[Any, Any]

LOWEST_FINITE = -sys.float_info.max


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""
    return define_operation(VECTOR_TYPE, (scalar,), lambda emit: emit.get_vector(0))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def emit_operation(emit: Emitter) -> Any:
        memory = ArrayAccess(emit)
        return memory.widen(emit.builder.load(memory.pointer, align=memory.item_size, typ=memory.storage_type))

    return define_operation(VECTOR_TYPE, (array, index), emit_operation)


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit_operation(emit: Emitter) -> None:
        memory = ArrayAccess(emit)
        emit.builder.store(memory.narrow(emit.get_vector(2)), memory.pointer, align=memory.item_size)

    return define_operation(types.none, (array, index, vector), emit_operation)


@intrinsic
def load_masked(_: Any, array: Any, index: Any, count: Any, fill: Any) -> Any:
    """Load the first `count` lanes, and set the others to `fill`."""

    def emit_operation(emit: Emitter) -> Any:
        memory = ArrayAccess(emit)
        return memory.read("load", memory.pointer, emit.get_mask("<", 2), emit.get_vector(3))

    return define_operation(VECTOR_TYPE, (array, index, count, fill), emit_operation)


@intrinsic
def store_masked(_: Any, array: Any, index: Any, count: Any, vector: Any) -> Any:
    def emit_operation(emit: Emitter) -> None:
        memory = ArrayAccess(emit)
        memory.write("store", memory.pointer, emit.get_mask("<", 2), emit.get_vector(3))

    return define_operation(types.none, (array, index, count, vector), emit_operation)


@intrinsic
def prefetch_line(_: Any, array: Any, index: Any) -> Any:
    """Start to load the cache line of `array[index]`. An index out of bounds does nothing."""

    def emit_operation(emit: Emitter) -> None:
        for_reading, into_all_levels, as_data = (ir.IntType(32)(flag) for flag in (0, 3, 1))
        pointer = emit.builder.bitcast(ArrayAccess(emit).first_element, cgutils.voidptr_t)
        emit.call("llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, into_all_levels, as_data)

    return define_operation(types.none, (array, index), emit_operation)


@intrinsic
def gather(_: Any, array: Any, index: Any, stride: Any, count: Any, fill: Any) -> Any:
    """Like `load_masked`, from every `stride`-th element."""

    def emit_operation(emit: Emitter) -> Any:
        memory = ArrayAccess(emit)
        return memory.read("gather", memory.get_strided_pointers(2), emit.get_mask("<", 3), emit.get_vector(4))

    return define_operation(VECTOR_TYPE, (array, index, stride, count, fill), emit_operation)


@intrinsic
def scatter(_: Any, array: Any, index: Any, stride: Any, count: Any, vector: Any) -> Any:
    def emit_operation(emit: Emitter) -> None:
        memory = ArrayAccess(emit)
        memory.write("scatter", memory.get_strided_pointers(2), emit.get_mask("<", 3), emit.get_vector(4))

    return define_operation(types.none, (array, index, stride, count, vector), emit_operation)


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    """Return the maximum in each lane; `right` if either is NaN."""
    return define_operation(
        VECTOR_TYPE, (left, right), lambda emit: emit.maximum(emit.get_vector(0), emit.get_vector(1))
    )


@intrinsic
def select_if_less(_: Any, value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    """Return, in each lane, `then if value < limit else otherwise`."""

    def emit_operation(emit: Emitter) -> Any:
        below = emit.builder.fcmp_ordered("<", emit.get_vector(0), emit.get_vector(1))
        return emit.builder.select(below, emit.get_vector(2), emit.get_vector(3))

    return define_operation(VECTOR_TYPE, (value, limit, then, otherwise), emit_operation)


@intrinsic
def any_less(_: Any, left: Any, right: Any) -> Any:
    """Return whether `left < right` in any lane."""

    def emit_operation(emit: Emitter) -> Any:
        is_less = emit.builder.fcmp_ordered("<", emit.get_vector(0), emit.get_vector(1))
        return cgutils.is_not_null(emit.builder, emit.builder.bitcast(is_less, ir.IntType(LANES)))

    return define_operation(types.boolean, (left, right), emit_operation)


@intrinsic
def replace_lane(_: Any, vector: Any, lane: Any, scalar: Any) -> Any:
    """Set one lane to `scalar`, or none if `lane` is out of range."""

    def emit_operation(emit: Emitter) -> Any:
        return emit.builder.select(emit.get_mask("==", 1), emit.get_vector(2), emit.get_vector(0))

    return define_operation(VECTOR_TYPE, (vector, lane, scalar), emit_operation)


@intrinsic
def keep_first_lanes(_: Any, vector: Any, count: Any, fill: Any) -> Any:
    """Keep the first `count` lanes, and set the others to `fill`."""

    def emit_operation(emit: Emitter) -> Any:
        return emit.builder.select(emit.get_mask("<", 1), emit.get_vector(0), emit.get_vector(2))

    return define_operation(VECTOR_TYPE, (vector, count, fill), emit_operation)


@intrinsic
def find_lane(_: Any, vector: Any, scalar: Any) -> Any:
    """Return the index of the first lane that equals `scalar`, or `LANES`."""

    def emit_operation(emit: Emitter) -> Any:
        bits = emit.builder.bitcast(
            emit.builder.fcmp_ordered("==", emit.get_vector(0), emit.get_vector(1)), ir.IntType(LANES)
        )
        return emit.builder.zext(emit.builder.cttz(bits, cgutils.false_bit), INT64)

    return define_operation(types.int64, (vector, scalar), emit_operation)


@intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    return define_operation(types.float64, (vector,), lambda emit: emit.reduce(emit.builder.fadd))


@intrinsic
def add_adjacent_lanes(_: Any, left: Any, right: Any) -> Any:
    """Return the sums of adjacent pairs of lanes: the four of `left`, then the four of `right`."""

    def emit_operation(emit: Emitter) -> Any:
        even, odd = (
            emit.shuffle(emit.get_vector(0), [*range(first, 2 * LANES, 2)], emit.get_vector(1)) for first in (0, 1)
        )
        return emit.builder.fadd(even, odd)

    return define_operation(VECTOR_TYPE, (left, right), emit_operation)


@intrinsic
def reduce_max(_: Any, vector: Any) -> Any:
    return define_operation(types.float64, (vector,), lambda emit: emit.reduce(emit.maximum))


@intrinsic
def allocate_registers(_: Any) -> Any:
    """Return stack storage for eight vectors. With constant indices, LLVM keeps them in registers."""
    return define_operation(
        types.CPointer(VECTOR_TYPE), (), lambda emit: cgutils.alloca_once(emit.builder, DOUBLE_VECTOR, size=8)
    )


@intrinsic
def _shift_into_exponent(_: Any, vector: Any) -> Any:
    def emit_operation(emit: Emitter) -> Any:
        shifted = emit.builder.shl(emit.builder.bitcast(emit.get_vector(0), INTEGER_VECTOR), emit.broadcast(INT64(52)))
        return emit.builder.bitcast(shifted, DOUBLE_VECTOR)

    return define_operation(VECTOR_TYPE, (vector,), emit_operation)


@intrinsic
def _get_biased_exponent(_: Any, vector: Any) -> Any:
    def emit_operation(emit: Emitter) -> Any:
        bits = emit.builder.lshr(emit.builder.bitcast(emit.get_vector(0), INTEGER_VECTOR), emit.broadcast(INT64(52)))
        return emit.builder.sitofp(emit.builder.trunc(bits, ir.VectorType(ir.IntType(32), LANES)), DOUBLE_VECTOR)

    return define_operation(VECTOR_TYPE, (vector,), emit_operation)


_ROUNDING_BIAS = 1.5 * 2**52 + 1023  # adding it rounds to an integer, which it leaves biased in the low bits
_LOG2_E, _LN2_HIGH, _LN2_LOW = 1.4426950408889634, 0.6931471803691238, 1.9082149292705877e-10
_EVEN_COEFFICIENTS, _ODD_COEFFICIENTS = (tuple(1 / factorial(n) for n in range(top, 0, -2)) for top in (12, 11))
_ATANH_COEFFICIENTS = tuple(2 / n for n in range(21, 1, -2))


@inline
def exp(x: Vector) -> Vector:
    """Return e^x to 2 units in the last place, for x up to 709; 0 below -708."""
    rounded = x * _LOG2_E + _ROUNDING_BIAS
    exponent = rounded - _ROUNDING_BIAS
    remainder = x - exponent * _LN2_HIGH - exponent * _LN2_LOW
    square, even, odd = remainder * remainder, splat(_EVEN_COEFFICIENTS[0]), splat(_ODD_COEFFICIENTS[0])
    for coefficient in _EVEN_COEFFICIENTS[1:]:  # two short dependency chains are faster than one long one
        even = even * square + coefficient
    for coefficient in _ODD_COEFFICIENTS[1:]:
        odd = odd * square + coefficient
    series = even * square + odd * remainder + 1.0
    return select_if_less(x, -708.0, 0.0, series * _shift_into_exponent(rounded))


@inline
def log(x: Vector) -> Vector:
    """Return the natural logarithm to 2 units in the last place, for x from 1e-307 to 1e307; -inf below that."""
    exponent = _get_biased_exponent(x * 2**0.5) - 1023.0
    mantissa = x * _shift_into_exponent(_ROUNDING_BIAS - exponent)  # from √½ to √2
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square, series = ratio * ratio, splat(_ATANH_COEFFICIENTS[0])
    for coefficient in _ATANH_COEFFICIENTS[1:]:
        series = series * square + coefficient
    result = exponent * _LN2_HIGH + (2.0 * ratio + (series * square * ratio + exponent * _LN2_LOW))
    return select_if_less(x, 1e-307, -inf, result)


@inline
def argmax(values: Array, count: int) -> tuple[int, float]:
    """Return the index of the first maximum of `values[:count]`, and its value. NaN is ignored."""
    maxima = splat(-inf)
    for start in range(0, count, LANES):
        maxima = maximum(load_masked(values, start, count - start, -inf), maxima)
    max_value = reduce_max(maxima)
    for start in range(0, count, LANES):
        lane = find_lane(load_masked(values, start, count - start, np.nan), max_value)
        if lane < LANES:
            return start + lane, max_value
    return 0, max_value


@inline
def pad_to_lanes(count: int) -> int:
    """Round `count` up to a multiple of `LANES`."""
    return (count + LANES - 1) // LANES * LANES


_HUGE_PAGE_SIZE, _MADV_HUGEPAGE = 2**21, 14


@intrinsic
def _request_huge_pages(_: Any, address: Any, byte_count: Any) -> Any:
    def emit_operation(emit: Emitter) -> None:
        if sys.platform == "linux":
            emit.call("madvise", ir.IntType(32), *emit.arguments, ir.IntType(32)(_MADV_HUGEPAGE))

    return define_operation(types.none, (address, byte_count), emit_operation)


@subroutine
def aligned_empty(size: int) -> Array:
    """Return a float64 array aligned to a cache line, so that no vector at a multiple of `LANES` spans two lines."""
    is_large = 8 * size >= 2 * _HUGE_PAGE_SIZE  # page faults would otherwise dominate the first pass
    alignment = _HUGE_PAGE_SIZE // 8 if is_large else LANES
    padded_size = size + -size % alignment
    memory = np.empty(padded_size + alignment)
    offset = -np.int64(memory.ctypes.data) // 8 % alignment
    if is_large:
        _request_huge_pages(np.int64(memory.ctypes.data) + 8 * offset, 8 * padded_size)
    return memory[offset : offset + size]


@subroutine
def aligned_zeros(size: int) -> Array:
    array = aligned_empty(size)
    for index in range(size):
        array[index] = 0
    return array
