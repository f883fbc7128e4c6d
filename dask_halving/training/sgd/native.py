"""How the kernel is compiled, and the machine operations for which Numba has no name.

The kernel works on pointers: slices of arrays would count references and test for negative
indices, which costs more than a short row's arithmetic and stops loops from vectorising.
"""

import contextlib
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def helper(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that only compiled code calls."""
    options = {"fastmath": False, "forceinline": True, **_OPTIONS, **options}
    return njit(function, no_cpython_wrapper=True, **options)


def entry_point(function: Callable[..., Any]) -> Any:
    """Compile on first use, and cache beside the package or else in the user's cache folder."""
    # Numba watches only the function's own file, but the code depends on two more.
    with contextlib.suppress(OSError):
        here = Path(__file__)
        sources = here.read_bytes() + here.with_name("settings.py").read_bytes()
        function.__qualname__ += f"_{zlib.crc32(sources):08x}"
    try:
        return njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # No folder is writable.
        return njit(function, **_OPTIONS)


@intrinsic
def pointer(_: Any, array: Any, offset: Any) -> Any:
    """The address `offset` elements into a C-ordered array or past a pointer. None for None."""
    if array == types.none:
        return types.none(array, offset), lambda context, *_: context.get_dummy_value()

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = args[0]
        if isinstance(array, types.Array):
            data = context.make_array(array)(context, builder, data).data
        return builder.gep(data, [args[1]])

    return types.CPointer(array.dtype)(array, types.intp), emit


@intrinsic
def column(_: Any, columns: Any, j: Any) -> Any:
    """The column of a row's `j`th value: `columns[j]`, or `j` in a dense row, which has None."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if columns == types.none:
            return args[1]
        stored = builder.load(builder.gep(args[0], [args[1]]))
        return context.cast(builder, stored, columns.dtype, types.intp)

    return types.intp(columns, types.intp), emit


@intrinsic
def narrow(_: Any, value: Any, like: Any) -> Any:
    """`value`, rounded to the type of the elements of `like`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.cast(builder, args[0], value, like.dtype)

    return like.dtype(value, like), emit


@intrinsic
def is_single(_: Any, values: Any) -> Any:
    """Whether the elements are float32, as a constant for the optimiser."""
    answer = values.dtype == types.float32
    return types.boolean(values), lambda context, *_: context.get_constant(types.boolean, answer)


@intrinsic
def axpy(_: Any, address: Any, n: Any, a: Any, x: Any, y: Any) -> Any:
    """`y[:n] += a * x[:n]`, by the BLAS routine at `address`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, n, a, x, y = args
        n, a, one = (cgutils.alloca_once_value(builder, v) for v in (n, a, n.type(1)))
        operands = [n, a, x, one, y, one]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(builder.inttoptr(address, kind.as_pointer()), operands)
        return context.get_dummy_value()

    return types.none(types.intp, types.intc, x.dtype, x, y), emit


def axpy_address(dtype: np.dtype) -> int:
    """Passed at run time, because code that held an address could not be cached."""
    name = "saxpy" if dtype == np.float32 else "daxpy"
    return int(get_cython_function_address("scipy.linalg.cython_blas", name))


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start to load the cache line at this address."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        byte_pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte_pointer, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [byte_pointer], kind)
        # For reading, into every level of cache, as data.
        builder.call(function, [builder.bitcast(args[0], byte_pointer), flag(0), flag(3), flag(1)])
        return context.get_dummy_value()

    return types.none(address), emit
