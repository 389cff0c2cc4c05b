"""A jump table for kernels. Numba has none, and a list of functions would be neither inlined nor cached."""

from collections.abc import Sequence
from typing import Any

from edge_agent.compiled import numba

_PAIR = numba.types.UniTuple(numba.types.int64, 2)


def switch(functions: Sequence[Any]) -> Any:
    """Compiles `call(index, arguments)` as `functions[index](*arguments)`. Each returns two whole numbers."""

    def call(typing: Any, index: Any, arguments: Any) -> tuple:
        callees = [numba.typeof(function) for function in functions]
        signatures = [typing.resolve_function_type(callee, tuple(arguments), {}) for callee in callees]

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            given = numba.core.cgutils.unpack_tuple(builder, values[1])
            result = numba.core.cgutils.alloca_once(builder, context.get_value_type(_PAIR))
            end = builder.append_basic_block()
            jump = builder.switch(values[0], end)
            for number, (callee, signature) in enumerate(zip(callees, signatures, strict=True)):
                case = builder.append_basic_block()
                jump.add_case(number, case)
                builder.position_at_end(case)
                value = context.get_function(callee, signature)(builder, given)
                builder.store(context.cast(builder, value, signature.return_type, _PAIR), result)
                builder.branch(end)
            builder.position_at_end(end)
            return builder.load(result)

        return _PAIR(index, arguments), emit

    return numba.extending.intrinsic(call)
