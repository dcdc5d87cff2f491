"""Compiling LLVM text for a processor, and keeping the machine code alive."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import llvmlite.binding as llvm

from functrans._src.backends.cpu.emit import emit_kernel
from functrans._src.backends.cpu.routines import Routine, emit_routine
from functrans._src.backends.fuser.kernel import Code
from functrans._src.core import BoundedCache

# Beyond this many scalar instructions in all, LLVM's quick code generator saves far more time than it loses.
_MAX_OPTIMISED_SCALARS = 1500


class Target(NamedTuple):
    cpu: str
    features: str

    @property
    def vector_bytes(self) -> int:
        """Without 32-byte registers, two narrower ones are used side by side."""
        return 64 if "+avx512f" in self.features.split(",") else 32


BASELINE = Target("", "")


@functools.cache
def host() -> Target:
    try:
        return Target(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot tell on some systems
        return BASELINE


@functools.cache
def _llvm_target() -> llvm.Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple())


class Library:
    """Machine code, which is freed with this object."""

    def __init__(self, text: str, target: Target, *, optimise: bool = True) -> None:
        machine = _llvm_target().create_target_machine(
            target.cpu, target.features, opt=2 if optimise else 0, jit=True
        )
        self._context = llvm.create_context()  # its own, or every constant ever compiled would stay in memory
        module = llvm.parse_assembly(text, self._context)
        module.verify()
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))

    def __del__(self) -> None:
        if hasattr(self, "_engine"):
            self._engine.close()  # before its context


class Function(NamedTuple):
    address: int
    library: Library


_COMPILED: BoundedCache[tuple[Target, Code | Routine], Function] = BoundedCache(512)


def _compile_together(
    codes: list[Code | Routine], target: Target, optimise: bool
) -> dict[Code | Routine, Function]:
    emitted = [
        emit_kernel(f"kernel{i}", code) if isinstance(code, Code) else emit_routine(f"kernel{i}", code)
        for i, code in enumerate(codes)
    ]
    declarations = sorted({line for _, needed in emitted for line in needed})
    bits = 8 * target.vector_bytes
    attributes = (
        f'attributes #0 = {{ nounwind "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" }}'
    )
    library = Library(
        "\n".join([*[text for text, _ in emitted], *declarations, attributes]), target, optimise=optimise
    )
    return {
        code: _COMPILED.remember((target, code), Function(library.address(f"kernel{i}"), library))
        for i, code in enumerate(codes)
    }


def compile_kernels(codes: Iterable[Code | Routine], target: Target) -> dict[Code | Routine, Function]:
    """A function for each distinct code. Those of recent Programs are reused."""
    found = {code: _COMPILED.get((target, code)) for code in codes}
    functions = {code: function for code, function in found.items() if function is not None}
    new = [code for code in found if code not in functions]
    scalars = {code: len(code.nodes) for code in new if isinstance(code, Code) and not code.domain}
    quick: list[Code | Routine] = list(scalars) if sum(scalars.values()) > _MAX_OPTIMISED_SCALARS else []
    careful = [code for code in new if not quick or code not in scalars]
    for group, optimise in ((quick, False), (careful, True)):
        if group:
            functions |= _compile_together(group, target, optimise)
    return functions
