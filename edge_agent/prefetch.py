"""Asks the processor for memory a few rows ahead. In a table larger than its cache, waiting is most of the work."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

AHEAD = 8  # rows; enough to cover the wait
_LINE = 64
_HINT = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
_FOR_READING, _KEEP_CLOSE, _DATA = map(cgutils.int32_t, (0, 3, 1))


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """For kernels: `prefetch(array, index)` hints at the whole of `array[index]`. Any index is harmless."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        view = context.make_array(array)(context, builder, arguments[0])
        size = context.get_abi_sizeof(context.get_data_type(array.dtype))
        offset = builder.mul(arguments[1], builder.extract_value(view.strides, 0))
        first = builder.gep(builder.bitcast(view.data, cgutils.voidptr_t), [offset])
        hint = cgutils.get_or_insert_function(builder.module, _HINT, "llvm.prefetch.p0")
        for at in sorted({*range(0, size, _LINE), size - 1} if size > 8 else {0}):
            builder.call(hint, [builder.gep(first, [cgutils.intp_t(at)]), _FOR_READING, _KEEP_CLOSE, _DATA])

    return types.void(array, types.intp), emit


prefetch: Any = intrinsic(_prefetch)
