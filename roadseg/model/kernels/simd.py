"""A 16-lane float32 SIMD vector type for Numba kernels.

LLVM's loop vectorizer leaves most of a 40-channel loop to its scalar remainder, so the kernels use explicit vectors,
which LLVM splits into the processor's registers. Arrays are indexed as if flat, without bounds checks. They hold
float32, or bfloat16 reinterpreted as uint16.

A function decorated with `@intrinsic` runs at compile time. It receives a typing context and the Numba types of its
arguments, and returns a signature and a function that generates LLVM IR. Kernels call it without the typing context.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from roadseg.common.jit import compile_kernel

LANES = 16

_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT32_VECTOR = ir.VectorType(ir.IntType(32), LANES)
_INT16_VECTOR = ir.VectorType(ir.IntType(16), LANES)
_INT32 = ir.IntType(32)

# Adding this to a small float32 rounds it to the nearest integer, and leaves that integer in the low mantissa bits.
_ROUNDING_OFFSET = 1.5 * 2**23

Vector = Any  # the annotation for a SIMD vector in a kernel

# Without Numba's runtime (`_nrt`), kernels cannot allocate, and so do no reference counting in their loops.
_JIT_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
jit_kernel = compile_kernel(**_JIT_OPTIONS)  # decorator for an entry point: cached on disk, releases the GIL
_INLINE_OPTIONS: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
jit_inline = njit(**_INLINE_OPTIONS, **_JIT_OPTIONS)  # decorator for a function that only kernels call
# Annotated again, because Numba's annotations would require callers to pass the typing context.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


_vector_type = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOAT_VECTOR)


def _emit_call(builder: Any, function_name: str, return_type: Any, *args: Any, **options: Any) -> Any:
    function_type = ir.FunctionType(return_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, function_name), args, **options)


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, LANES)(ir.Undefined), scalar, _INT32(0))
    return builder.shuffle_vector(vector, vector, _INT32_VECTOR(0))


def _define_elementwise(emit_operation: Callable[..., Any], *operand_types: Any) -> tuple[Any, Any]:
    """Return the signature and code generator of `emit_operation(builder, *vectors)`, broadcasting scalar operands."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = [
            value
            if value_type == _vector_type
            else _emit_broadcast(builder, context.cast(builder, value, value_type, types.float32))
            for value, value_type in zip(args, signature.args, strict=True)
        ]
        return emit_operation(builder, *vectors)

    return _vector_type(*operand_types), generate_code


def _overload_operator(python_operator: Any, instruction: str) -> None:
    """Implement the binary `python_operator` for vectors with the LLVM `instruction`, allowing fused multiply-add."""

    @intrinsic
    def apply_operator(_: Any, a: Any, b: Any) -> Any:
        return _define_elementwise(lambda builder, x, y: getattr(builder, instruction)(x, y, flags=("contract",)), a, b)

    @overload(python_operator, jit_options={"forceinline": True})
    def select_implementation(a, b):  # type: ignore[no-untyped-def]  # Numba requires the lambda's exact signature
        return (lambda a, b: apply_operator(a, b)) if _vector_type in (a, b) else None


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")


@intrinsic
def broadcast_scalar(_: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""
    return _define_elementwise(lambda builder, x: x, value)


@intrinsic
def select_less(_: Any, a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` in the lanes where `a < b`, and `if_false` in the others."""

    def emit_select(builder: Any, a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), if_true, if_false)

    return _define_elementwise(emit_select, a, b, if_true, if_false)


@intrinsic
def _shift_into_exponent(_: Any, value: Any) -> Any:
    """Return the float32 whose biased exponent is the low bits of `value`, and whose mantissa is 0."""

    def emit_shift(builder: Any, x: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(x, _INT32_VECTOR), _INT32_VECTOR(23)), _FLOAT_VECTOR)

    return _define_elementwise(emit_shift, value)


@intrinsic
def reduce_sum(_: Any, value: Any) -> Any:
    """Return the sum of the lanes of `value`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_name, zero = f"llvm.vector.reduce.fadd.v{LANES}f32", ir.FloatType()(-0.0)
        return _emit_call(builder, function_name, zero.type, zero, args[0], fastmath=("reassoc",))

    return types.float32(value), generate_code


def _emit_lane_mask(builder: Any, count: Any) -> Any:
    """Emit a mask that is true in the first `count` lanes."""
    lane_indices = _INT32_VECTOR(list(range(LANES)))
    return builder.icmp_signed("<", lane_indices, _emit_broadcast(builder, builder.trunc(count, _INT32)))


@intrinsic
def mask_lanes(_: Any, count: Any, value: Any) -> Any:
    """Return `value` in the first `count` lanes, and 0 in the others."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(_emit_lane_mask(builder, args[0]), args[1], _FLOAT_VECTOR(None))

    return _vector_type(types.int64, value), generate_code


def _emit_element_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """For `args` of (array, index, ...), emit the address of that element."""
    return builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])


def _emit_vector_pointer(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any, Any, str]:
    """For `args` of (array, index, count, ...), return a pointer, a lane mask, the type in memory and its suffix.

    The suffix selects the overload of LLVM's masked load and store.
    """
    memory_type, element_name = {
        types.float32: (_FLOAT_VECTOR, "f32"),
        types.uint16: (_INT16_VECTOR, "i16"),
    }[signature.args[0].dtype]
    pointer = builder.bitcast(_emit_element_pointer(context, builder, signature, args), memory_type.as_pointer())
    return pointer, _emit_lane_mask(builder, args[2]), memory_type, f"v{LANES}{element_name}.p0"


def _emit_memory_access(
    context: Any, builder: Any, count: Any, emit_unmasked: Callable[[], Any], emit_masked: Callable[[], Any]
) -> None:
    """Emit a load or store of `count` lanes. Only AVX-512 masks at no cost, so other CPUs branch on a full vector."""
    if "+avx512f" in context.codegen().magic_tuple()[2]:
        emit_masked()
        return
    is_full_vector = builder.icmp_signed(">=", count, count.type(LANES))
    with builder.if_else(is_full_vector, likely=True) as (full_branch, partial_branch):
        with full_branch:
            emit_unmasked()
        with partial_branch:
            emit_masked()


@intrinsic
def load_vector(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Load up to `count` elements of `array` from `index`. The other lanes are 0, and their memory is not read."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, mask, memory_type, suffix = _emit_vector_pointer(context, builder, signature, args)
        emit_masked_load = partial(
            _emit_call, builder, f"llvm.masked.load.{suffix}", memory_type, pointer, _INT32(2), mask, memory_type(None)
        )
        result_slot = cgutils.alloca_once(builder, memory_type)
        _emit_memory_access(
            context,
            builder,
            args[2],
            lambda: builder.store(builder.load(pointer, align=2), result_slot),
            lambda: builder.store(emit_masked_load(), result_slot),
        )
        value = builder.load(result_slot)
        if memory_type is _INT16_VECTOR:  # a bfloat16 is the upper half of a float32
            value = builder.bitcast(builder.shl(builder.zext(value, _INT32_VECTOR), _INT32_VECTOR(16)), _FLOAT_VECTOR)
        return value

    return _vector_type(array, types.int64, types.int64), generate_code


@intrinsic
def store_vector(_: Any, array: Any, index: Any, count: Any, value: Any) -> Any:
    """Store up to `count` lanes of `value` in `array` from `index`, rounded to the nearest value of its dtype."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, mask, memory_type, suffix = _emit_vector_pointer(context, builder, signature, args)
        lanes = args[3]
        if memory_type is _INT16_VECTOR:  # bfloat16
            rounded = builder.add(builder.bitcast(lanes, _INT32_VECTOR), _INT32_VECTOR(0x8000))
            lanes = builder.trunc(builder.lshr(rounded, _INT32_VECTOR(16)), _INT16_VECTOR)
        emit_masked_store = partial(
            _emit_call, builder, f"llvm.masked.store.{suffix}", ir.VoidType(), lanes, pointer, _INT32(2), mask
        )
        emit_store = partial(builder.store, lanes, pointer, align=2)
        _emit_memory_access(context, builder, args[2], emit_store, emit_masked_store)
        return context.get_dummy_value()

    return types.void(array, types.int64, types.int64, value), generate_code


@intrinsic
def load_scalar(_: Any, array: Any, index: Any) -> Any:
    """Return `array.flat[index]`, without Numba's handling of negative indices."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_element_pointer(context, builder, signature, args))

    return array.dtype(array, types.int64), generate_code


@intrinsic
def prefetch_element(_: Any, array: Any, index: Any) -> Any:
    """Prefetch `array.flat[index]` into the L2 cache."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.bitcast(_emit_element_pointer(context, builder, signature, args), cgutils.voidptr_t)
        # The constants select a read, locality level 2 and the data cache.
        _emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INT32(0), _INT32(2), _INT32(1))
        return context.get_dummy_value()

    return types.void(array, types.int64), generate_code


@jit_inline
def accumulate_vector(array: np.ndarray, index: int, count: int, value: Vector) -> None:
    """Add up to `count` lanes of `value` to `array` from `index`."""
    store_vector(array, index, count, load_vector(array, index, count) + value)


def _fit_polynomial(function: Callable[[Any], Any], degree: int, low: float, high: float) -> tuple[float, ...]:
    """Interpolate `function` at the Chebyshev nodes of [low, high]. Return the coefficients, highest power first."""
    x = low + (high - low) * (1 + np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))) / 2
    return tuple(np.polyfit(x, function(x), degree).tolist())


# Both fit f(x) / x, which bounds the relative error near 0. A slowly decaying state amplifies errors by 1 / dt.
_EXP2M1_COEFFICIENTS = _fit_polynomial(lambda x: np.expm1(x * np.log(2)) / x, 5, -0.5, 0.5)
_LOG1P_COEFFICIENTS = _fit_polynomial(lambda x: np.log1p(x) / x, 7, 0.0, 1.0)
_LOG2_E = float(np.log2(np.e))
_EXPONENT_ROUNDING_OFFSET = _ROUNDING_OFFSET + 127  # also adds float32's exponent bias


@jit_inline
def _evaluate_polynomial(coefficients: tuple[float, ...], x: Vector) -> Vector:
    result = broadcast_scalar(coefficients[0])
    for coefficient in coefficients[1:]:
        result = result * x + coefficient
    return result


@jit_inline
def _decompose_exp(x: Vector) -> tuple[Vector, Vector]:
    """Return (power_of_two, correction) such that `e ** x = power_of_two * (1 + correction)`."""
    exponent = x * _LOG2_E
    exponent = select_less(exponent, -60.0, -60.0, exponent)
    rounded = exponent + _EXPONENT_ROUNDING_OFFSET
    fraction = exponent - (rounded - _EXPONENT_ROUNDING_OFFSET)
    return _shift_into_exponent(rounded), _evaluate_polynomial(_EXP2M1_COEFFICIENTS, fraction) * fraction


@jit_inline
def exp(x: Vector) -> Vector:
    """Return `e ** x` for `x <= 0`, clamped to at least `2 ** -60` so that products avoid slow subnormal numbers."""
    power_of_two, correction = _decompose_exp(x)
    return power_of_two * correction + power_of_two


@jit_inline
def expm1(x: Vector) -> Vector:
    """Return `e ** x - 1` for `x <= 0`."""
    power_of_two, correction = _decompose_exp(x)
    return power_of_two * correction + (power_of_two - 1.0)


@jit_inline
def log1p(x: Vector) -> Vector:
    """Return `log(1 + x)` for `0 <= x <= 1`."""
    return _evaluate_polynomial(_LOG1P_COEFFICIENTS, x) * x


@jit_inline
def negate_abs(x: Vector) -> Vector:
    """Return `-abs(x)`."""
    return select_less(x, 0.0, x, 0.0 - x)
