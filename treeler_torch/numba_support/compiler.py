"""Overrides of Numba's internals that only shorten compilation. They are skipped on an untested Numba version."""

import gc
from typing import Any

import numba
from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

IS_TESTED_NUMBA = numba.version_info.short == (0, 68)


def disable_literal_specialization(dispatcher: Any) -> None:
    """Stop Numba from compiling a function again for each constant argument. LLVM folds constants anyway."""
    if IS_TESTED_NUMBA:
        get_template = dispatcher.get_call_template
        dispatcher.get_call_template = lambda types, names: get_template([*map(numba.types.unliteral, types)], names)


class _UnoptimizedLibrary(JITCodeLibrary):
    """LLVM IR that is only ever linked into a kernel, which optimizes it."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelLibrary(JITCodeLibrary):
    """Runs one optimization pipeline, where Numba runs three."""

    _optimize_functions = _UnoptimizedLibrary._optimize_functions

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == binding.Linkage.linkonce_odr and not function.name.startswith("NRT"):
                function.linkage = "internal"  # lets LLVM remove unused array fields from the arguments
        # Level 3 takes longer, and makes no kernel faster.
        pass_manager, pass_builder = self._codegen._module_pass_manager(opt=min(numba.config.OPT, 2))
        pass_manager.run(self._final_module, pass_builder)


class _KernelCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        was_enabled = gc.isenabled()
        gc.disable()  # among torch's many objects, garbage collection would add a fifth to the time
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()


class _SubroutineCompiler(Compiler):
    """Stops at LLVM IR. Numba would optimize and assemble a function once more for each level of calls above it."""

    def compile_extra(self, function: Any) -> Any:
        context = self.state.targetctx
        self.state.library = _UnoptimizedLibrary(context.codegen(), function.__name__)
        self.state.flags.no_compile = True
        compiled, key = super().compile_extra(function), [].clear  # Numba identifies an overload by a built-in function
        context.insert_user_function(key, compiled.fndesc, [compiled.library])
        return compiled._replace(entry_point=key)


KERNEL_OPTIONS = {"pipeline_class": _KernelCompiler} if IS_TESTED_NUMBA else {}
SUBROUTINE_OPTIONS = {"pipeline_class": _SubroutineCompiler} if IS_TESTED_NUMBA else {}
