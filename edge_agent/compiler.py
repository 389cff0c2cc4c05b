"""Numba's compiler, cut down to what kernels need. All that leans on Numba's insides is here.

Left alone, Numba optimises each helper and makes machine code of it, then does both again in every caller, and in every
caller of those. Here a helper is only translated, and a kernel is optimised once, together with all that it calls.
"""

import gc
import importlib
import sys
from collections.abc import Callable
from functools import cache, cached_property
from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from numba.core import (
    caching,
    codegen,
    compiler,
    compiler_machinery,
    ir,
    ir_utils,
    registry,
    typed_passes,
    types,
    untyped_passes,
)
from numba.cpython import builtins

_OPTIONS = {"nopython": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "boundscheck": None}


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _Builtins(compiler_machinery.FunctionPass):
    """Numba would compile `min` and `max` as functions, for each mix of types, and call `ord` on a string object."""

    _name = "cda_adn_builtins"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for step in list(block.find_insts(ir.Assign)):
                if isinstance(step.value, ir.Expr) and step.value.op == "call":
                    self._simplify(step, block, state.func_ir)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return True

    def _simplify(self, step: Any, block: Any, function: Any) -> None:
        call = step.value
        callee, *given = (ir_utils.guard(ir_utils.get_definition, function, each) for each in (call.func, *call.args))
        if not isinstance(callee, ir.Global):
            return
        if callee.value is ord and isinstance(given[0], ir.Const):
            step.value = ir.Const(ord(given[0].value), step.loc)
        elif (callee.value is min or callee.value is max) and len(given) > 1:
            together = block.scope.redefine("$together", step.loc)
            block.body.insert(
                block.body.index(step), ir.Assign(ir.Expr.build_tuple(call.args, step.loc), together, step.loc)
            )
            callee.value, call.args = builtins.min_vararg if callee.value is min else builtins.max_vararg, [together]


_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    _Builtins,
    untyped_passes.GenericRewrites,  # finds the constant in `record["field"]`
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.InlineOverloads,
    typed_passes.IRLegalization,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


class _Part(codegen.JITCodeLibrary):
    """A helper's code, as it was translated. It is never loaded, so it has no address and no environment."""

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


def _defined(module: Any) -> list[Any]:
    return [symbol for symbol in (*module.functions, *module.global_variables) if not symbol.is_declaration]


class _Whole(codegen.JITCodeLibrary):
    """A kernel with its helpers."""

    _optimize_functions = _Part._optimize_functions

    def finalize(self) -> None:
        module = self._final_module
        own = {symbol.name for symbol in _defined(module)}
        libraries = list(dict.fromkeys(self._linking_libraries))
        for library in libraries:
            if isinstance(library, _Part):
                libraries += [each for each in dict.fromkeys(library._linking_libraries) if each not in libraries]
                module.link_in(library._final_module, preserve=True)
            else:
                module.link_in(library._get_module_for_linking(), preserve=True)
        for symbol in _defined(module):
            if symbol.name not in own:
                symbol.linkage = (
                    llvm.Linkage.internal
                )  # so that it can be dropped, or lose the arguments that it ignores
        passes, builder = self._codegen._module_pass_manager(opt=2)
        passes.run(module, builder)
        self._finalize_final_module()

    def serialize_using_object_code(self) -> tuple:
        """Numba would keep the whole module, to link it into callers, and parse it at each start. Its names will do."""
        names = "".join(f'@"{each.name}" = global i8 0\n' for each in _defined(self._final_module) if each.is_function)
        return self.name, "object", (self._get_compiled_object(), llvm.parse_assembly(names).as_bitcode())


class _Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        state, passes = self.state, compiler_machinery.PassManager("nopython")
        kind = _Part if state.flags.no_cpython_wrapper else _Whole
        state.library = kind(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        for each in _PASSES:
            passes.add_pass(each)
        passes.finalize()
        return [passes]


class _Cache(caching.FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import its version of every function in Python and NumPy, which only compiling needs."""
        found = self._load_overload(signature, context)
        if found is None:
            _prepare(context)
        return found


@cache
def _prepare(context: Any) -> None:
    """Numba imports SciPy's linear algebra (0.1 s, 13 MB) just to see if `np.convolve` can use it. No kernel does."""
    blas = "scipy.linalg.cython_blas"
    if blas not in sys.modules:
        sys.modules[blas] = None  # type: ignore[assignment]
        try:
            importlib.import_module("numba.np.arraymath")
        finally:
            del sys.modules[blas]
    context.refresh()
    _remember_arithmetic(context.typing_context)


def _remember_arithmetic(typing: Any) -> None:
    """Numba would try all its meanings of `+`, for arrays and strings too, at each use in each round of typing."""
    resolve = typing.resolve_function_type
    remembered = cache(lambda function, args: resolve(function, args, {}))

    def resolve_once(function: Any, args: Any, kws: Any) -> Any:
        is_operator = getattr(getattr(function, "typing_key", function), "__module__", "") == "_operator"
        is_arithmetic = is_operator and not kws and all(isinstance(a, types.Number | types.Boolean) for a in args)
        return remembered(function, tuple(args)) if is_arithmetic else resolve(function, args, kws)

    typing.resolve_function_type = resolve_once


class _Function(registry.CPUDispatcher):
    def compile(self, signature: Any) -> Any:
        """Looking for garbage among all that the compiler keeps would take a tenth of its time."""
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile(signature)
        finally:
            if was_collecting:
                gc.enable()

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Numba would compile a helper again for each constant that it is given."""
        constants = types.IntegerLiteral, types.BooleanLiteral
        return super().get_call_template([types.unliteral(a) if isinstance(a, constants) else a for a in args], kws)


class Helper:
    """A function for kernels to call. Most starts compile nothing, so Numba hears of it only when it asks its type."""

    def __init__(self, function: Callable[..., Any], is_inlined: bool) -> None:
        self.py_func, self._is_inlined = function, is_inlined

    @cached_property
    def _numba_type_(self) -> Any:
        options = _OPTIONS | {"no_cpython_wrapper": True, "forceinline": self._is_inlined}
        self._dispatcher = _Function(self.py_func, targetoptions=options, pipeline_class=_Pipeline)
        return types.Dispatcher(self._dispatcher)  # which holds it only weakly


class Kernel(_Function):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, targetoptions=_OPTIONS | {"nogil": True}, pipeline_class=_Pipeline)
        self._cache, self._as_helper = _Cache(function), Helper(function, is_inlined=False)

    @property
    def _numba_type_(self) -> Any:
        """What other kernels see: its cached machine code can't be linked into them."""
        return self._as_helper._numba_type_
