"""What kernels need to go easy on the processor's caches. A packet's time is mostly spent waiting for memory."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from edge_agent.compiled import numba

LINE = 64  # bytes that a cache fetches at a time
AHEAD = 32  # records whose places in a table are fetched together, so that the waits for memory overlap


def aligned_zeros(count: int, dtype: np.dtype) -> np.ndarray:
    """Starts on a cache line, so that a set of ways that is one line long takes one fetch."""
    space = np.zeros(count * dtype.itemsize + LINE, np.uint8)
    start = -space.ctypes.data % LINE
    return space[start : start + count * dtype.itemsize].view(dtype)


def _prefetch(_: Any, array: Any, index: Any) -> tuple:
    """`prefetch(array, index)` starts to fetch an element, and doesn't wait. No index can do harm."""

    def emit(context: Any, builder: Any, __: Any, values: Any) -> None:
        view = context.make_array(array)(context, builder, values[0])
        at = context.cast(builder, values[1], index, types.intp)
        place = cgutils.get_item_pointer(context, builder, array, view, [at])
        start, size = builder.bitcast(place, cgutils.voidptr_t), context.get_abi_sizeof(place.type.pointee)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for offset in sorted({*range(0, size, LINE), max(size - 8, 0)}):
            to_read_and_keep = map(cgutils.int32_t, (0, 3, 1))
            builder.call(fetch, [builder.gep(start, [cgutils.int32_t(offset)]), *to_read_and_keep])

    return types.void(array, index), emit


prefetch: Any = intrinsic(_prefetch)


def _copy_record(_: Any, target: Any, source: Any) -> tuple | None:
    """`copy_record(target, source)`, for two different records. Numba's own assignment goes a byte at a time."""

    def emit(context: Any, builder: Any, __: Any, values: Any) -> None:
        cgutils.raw_memcpy(builder, values[0], values[1], cgutils.intp_t(source.size), 1)

    return (types.void(target, source), emit) if target == source else None


copy_record: Any = intrinsic(_copy_record)


def local_record(dtype: np.dtype) -> Any:
    """Compiles `new()`: a record of zeros that lasts until its caller returns. Its fields can live in registers."""

    def new(_: Any) -> tuple:
        record = numba.from_dtype(dtype)

        def emit(context: Any, builder: Any, *__: Any) -> Any:
            with builder.goto_entry_block():
                place = builder.alloca(context.get_data_type(record))
            place.align = 8
            cgutils.memset(builder, place, cgutils.intp_t(record.size), 0)
            return place

        return record(), emit

    return intrinsic(new)
