"""Compiling LLVM text for a processor, and keeping the machine code alive."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import llvmlite.binding as llvm

from functrans._src.backends.cpu.code import Code
from functrans._src.backends.cpu.llvm.emit import kernel_frame
from functrans._src.backends.cpu.llvm.function import Routine
from functrans._src.core import BoundedCache

# Beyond this many scalar instructions in all, LLVM's quick code generator saves far more time than it loses.
_MAX_OPTIMISED_SCALARS = 1500


class Processor(NamedTuple):
    cpu: str
    features: str

    @property
    def vector_bytes(self) -> int:
        """Without 32-byte registers, two narrower ones are used side by side."""
        return 64 if "+avx512f" in self.features.split(",") else 32


BASELINE = Processor("", "")


@functools.cache
def host() -> Processor:
    try:
        return Processor(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot tell on some systems
        return BASELINE


@functools.cache
def _llvm_target() -> llvm.Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple())


@functools.cache
def _generator(processor: Processor, optimise: bool) -> llvm.TargetMachine:
    """Once it has generated code, it holds most of a megabyte. So all libraries share it."""
    return _llvm_target().create_target_machine(processor.cpu, processor.features, opt=2 * optimise, jit=True)


class Library:
    """Machine code, which is freed with this object."""

    def __init__(self, text: str, processor: Processor, *, optimise: bool = True) -> None:
        machine = _generator(processor, optimise)
        text = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n{text}'
        # A context of its own, or every constant ever compiled would stay in memory.
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.verify()
            if "memcpy" in text:  # a machine loop's local variables
                passes = llvm.create_new_module_pass_manager()
                passes.add_sroa_pass()
                passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
            code = machine.emit_object(module)
        loader = _llvm_target().create_target_machine(jit=True)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), loader)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))


class Function(NamedTuple):
    address: int
    library: Library


_COMPILED: BoundedCache[tuple[Processor, Code | Routine], Function] = BoundedCache(512)


def _compile_together(
    codes: list[Code | Routine], processor: Processor, optimise: bool
) -> dict[Code | Routine, Function]:
    frames = [kernel_frame(code) if isinstance(code, Code) else code.emit() for code in codes]
    texts = [frame.text(f"kernel{i}") for i, frame in enumerate(frames)]
    declarations = sorted({line for frame in frames for line in frame.declarations})
    bits = 8 * processor.vector_bytes
    attributes = (
        f'attributes #0 = {{ nounwind "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" }}'
    )
    library = Library("\n".join([*texts, *declarations, attributes]), processor, optimise=optimise)
    return {
        code: _COMPILED.remember((processor, code), Function(library.address(f"kernel{i}"), library))
        for i, code in enumerate(codes)
    }


def compile_kernels(codes: Iterable[Code | Routine], processor: Processor) -> dict[Code | Routine, Function]:
    """A function for each distinct code. Those of recent Programs are reused."""
    found = {code: _COMPILED.get((processor, code)) for code in codes}
    functions = {code: function for code, function in found.items() if function is not None}
    new = [code for code in found if code not in functions]
    scalars = {code: len(code.nodes) for code in new if isinstance(code, Code) and not code.domain}
    quick: list[Code | Routine] = list(scalars) if sum(scalars.values()) > _MAX_OPTIMISED_SCALARS else []
    careful = [code for code in new if not quick or code not in scalars]
    for group, optimise in ((quick, False), (careful, True)):
        if group:
            functions |= _compile_together(group, processor, optimise)
    return functions
