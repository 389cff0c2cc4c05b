"""Numba's compiler, cut down to what kernels need. All that leans on Numba's insides is here.

Left alone, Numba optimises each helper and makes machine code of it, then does both again in every caller, and in every
caller of those. Here a helper is only translated, and a kernel is optimised once, together with all that it calls.
"""

import gc
import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from numba.core import (
    caching,
    codegen,
    compiler,
    compiler_machinery,
    dispatcher,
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


# Among those left out is the one that ends each variable's life, which only counting references needs.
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
        return self._load_overload(signature, context)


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
    llvm.set_option("", "-unroll-runtime=false")  # our loops are short, and their copies take long to optimise


@contextmanager
def _hurried(context: Any) -> Iterator[None]:
    """Numba would try each meaning of `+` or `len` anew at each use, and Python would look for garbage all along."""
    was_collecting, typing = gc.isenabled(), context.typing_context
    gc.disable()
    _prepare(context)
    resolve = typing.resolve_function_type
    remembered = cache(lambda function, args: resolve(function, args, {}))

    def resolve_once(function: Any, args: Any, kws: Any) -> Any:
        is_ours = isinstance(function, types.Dispatcher)
        return resolve(function, args, kws) if is_ours or kws else remembered(function, tuple(args))

    typing.resolve_function_type = resolve_once
    try:
        yield
    finally:
        typing.resolve_function_type = resolve
        gc.freeze()  # most of what the compiler made stays for good
        if was_collecting:
            gc.enable()


class _KernelCompiler(dispatcher._FunctionCompiler):  # type: ignore[name-defined]
    def compile(self, args: Any, return_type: Any) -> Any:
        with _hurried(self.targetdescr.target_context):
            return super().compile(args, return_type)


class _Function(registry.CPUDispatcher):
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
        self._compiler = _KernelCompiler(function, self.targetdescr, self.targetoptions, {}, _Pipeline)
        self._cache, self._as_helper = _Cache(function), Helper(function, is_inlined=False)

    @property
    def _numba_type_(self) -> Any:
        """What other kernels see: its cached machine code can't be linked into them."""
        return self._as_helper._numba_type_
