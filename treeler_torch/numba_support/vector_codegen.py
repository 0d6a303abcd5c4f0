"""The Numba type of SIMD vectors, its arithmetic operators, and the helpers with which `simd` emits LLVM IR."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from treeler_torch.numba_support.jit import INLINE_OPTIONS

LANES = 8

_INT32, INT64 = ir.IntType(32), ir.IntType(64)
DOUBLE_VECTOR, INTEGER_VECTOR = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(INT64, LANES)
_LANE_INDICES = ir.Constant(INTEGER_VECTOR, list(range(LANES)))


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("float64x8")


VECTOR_TYPE = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, DOUBLE_VECTOR)


class Emitter:
    """Emits LLVM IR for one vector operation, from the operation's arguments."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.context, self.builder, self.types, self.arguments = context, builder, signature.args, arguments

    def cast(self, argument: int, to: Any) -> Any:
        return self.context.cast(self.builder, self.arguments[argument], self.types[argument], to)

    def broadcast(self, value: Any) -> Any:
        empty = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
        return self.shuffle(self.builder.insert_element(empty, value, _INT32(0)), [0] * LANES)

    def shuffle(self, vector: Any, lanes: list[int], second: Any = None) -> Any:
        return self.builder.shuffle_vector(vector, second or vector, ir.Constant(ir.VectorType(_INT32, LANES), lanes))

    def get_vector(self, argument: int) -> Any:
        """Return an argument as a vector; a scalar is broadcast."""
        if self.types[argument] == VECTOR_TYPE:
            return self.arguments[argument]
        return self.broadcast(self.cast(argument, types.float64))

    def get_mask(self, comparison: str, argument: int) -> Any:
        return self.builder.icmp_signed(comparison, _LANE_INDICES, self.broadcast(self.cast(argument, types.int64)))

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), arguments)

    def maximum(self, left: Any, right: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(">", left, right), left, right)

    def reduce(self, combine: Callable[[Any, Any], Any]) -> Any:
        vector = self.get_vector(0)
        for distance in (4, 2, 1):
            vector = combine(vector, self.shuffle(vector, [lane ^ distance for lane in range(LANES)]))
        return self.builder.extract_element(vector, _INT32(0))


class ArrayAccess:
    """Emits loads and stores at `array[index]`, where those are the first two arguments of the operation."""

    def __init__(self, emit: Emitter) -> None:
        self.emit, builder, (array_type, index_type) = emit, emit.builder, emit.types[:2]
        if isinstance(index_type, types.BaseTuple):
            indices = cgutils.unpack_tuple(builder, emit.cast(1, types.UniTuple(types.intp, len(index_type))))
        else:
            indices = [emit.cast(1, types.intp)]
        array = emit.context.make_array(array_type)(emit.context, builder, emit.arguments[0])
        self.first_element = cgutils.get_item_pointer(emit.context, builder, array_type, array, indices)
        self.item_size = array_type.dtype.bitwidth // 8
        self.storage_type = ir.VectorType(emit.context.get_data_type(array_type.dtype), LANES)
        self.pointer = builder.bitcast(self.first_element, self.storage_type.as_pointer())

    def widen(self, vector: Any) -> Any:
        return vector if self.item_size == 8 else self.emit.builder.fpext(vector, DOUBLE_VECTOR)

    def narrow(self, vector: Any) -> Any:
        return vector if self.item_size == 8 else self.emit.builder.fptrunc(vector, self.storage_type)

    def get_strided_pointers(self, argument: int) -> Any:
        emit, builder = self.emit, self.emit.builder
        stride = emit.broadcast(builder.mul(emit.cast(argument, types.int64), INT64(self.item_size)))
        addresses = builder.add(
            emit.broadcast(builder.ptrtoint(self.first_element, INT64)), builder.mul(stride, _LANE_INDICES)
        )
        return builder.inttoptr(addresses, ir.VectorType(self.first_element.type, LANES))

    def read(self, name: str, pointer: Any, mask: Any, fill: Any) -> Any:
        return self.widen(
            self._call_masked(name, self.storage_type, pointer, _INT32(self.item_size), mask, self.narrow(fill))
        )

    def write(self, name: str, pointer: Any, mask: Any, vector: Any) -> None:
        self._call_masked(name, ir.VoidType(), self.narrow(vector), pointer, _INT32(self.item_size), mask)

    def _call_masked(self, name: str, result: Any, *arguments: Any) -> Any:
        pointer = f"v{LANES}p0" if name in ("gather", "scatter") else "p0"
        return self.emit.call(f"llvm.masked.{name}.v{LANES}f{8 * self.item_size}.{pointer}", result, *arguments)


def define_operation(result: Any, argument_types: tuple[Any, ...], body: Callable[[Emitter], Any]) -> tuple[Any, Any]:
    """Return the signature and the code generator that an `@intrinsic` must return."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = body(Emitter(context, builder, signature, arguments))
        return context.get_dummy_value() if result == types.none else value

    return result(*argument_types), generate


def _define_operator(instruction: str, *operators: Any) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def body(emit: Emitter) -> Any:
            return getattr(emit.builder, instruction)(emit.get_vector(0), emit.get_vector(1), flags=("contract",))

        return define_operation(VECTOR_TYPE, (left, right), body)

    def implementation(left, right):  # type: ignore[no-untyped-def]  # Numba requires identical signatures
        return (lambda left, right: apply(left, right)) if VECTOR_TYPE in (left, right) else None

    for function in operators:
        overload(function, jit_options=INLINE_OPTIONS)(implementation)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv, operator.itruediv)
