"""A loop whose steps are small, as one function. Its tiny buffers are local variables, and so live in registers."""

from typing import NamedTuple

from functrans._src import primitives as ops
from functrans._src.backends.cpu.code import Code
from functrans._src.backends.cpu.llvm.emit import KernelFrame
from functrans._src.backends.cpu.llvm.function import I64, Frame
from functrans._src.backends.cpu.llvm.instructions import Register, constant

# It returns after about this many instructions, so that the driver can let Python see a Ctrl-C.
_WORK_PER_CALL = 2**16


class Buffer(NamedTuple):
    local_bytes: int  # 0 if it is used where it lies
    is_parameter: bool  # if not, it is a temporary of one step
    is_written: bool


class Part(NamedTuple):
    code: Code
    places: tuple[tuple[int, int], ...]  # for each of its parameters, a buffer's number and a count of bytes
    jumps: tuple[int, int | None]  # as in a task, but only ahead
    earlier_checks: int


class MachineLoop(NamedTuple):
    """Runs at least one step, and goes on while the first buffer is true."""

    buffers: tuple[Buffer, ...]
    parts: tuple[Part, ...]
    step_work: int
    chunks: int = 1

    @property
    def work(self) -> int:
        return max(_WORK_PER_CALL, self.step_work)

    def emit(self) -> Frame:
        frame = KernelFrame(sum(buffer.is_parameter for buffer in self.buffers))
        given = iter(frame.pointers)
        outer = [next(given) if buffer.is_parameter else "" for buffer in self.buffers]
        own = [
            frame.reserve(f"[{buffer.local_bytes} x i8]") if buffer.local_bytes else pointer
            for buffer, pointer in zip(self.buffers, outer, strict=True)
        ]
        copied = [(b, p, q) for b, p, q in zip(self.buffers, outer, own, strict=True) if p and p != q]

        def copy(target: str, source: str, size: int) -> None:
            operands = ("ptr", target), ("ptr", source), ("i64", str(size)), ("i1", "false")
            frame.intrinsic("memcpy.p0.p0.i64", "void", *operands)

        for buffer, far, near in copied:
            copy(near, far, buffer.local_bytes)
        frame.lines.append("br label %part0")
        left = Register("%left", I64)
        for number, part in enumerate(self.parts):
            frame.start(f"part{number}")
            if not number:
                steps = self.work // self.step_work
                frame.lines.append(f"%left = phi i64 [{steps}, %entry], [%fewer, %part{len(self.parts)}]")
            self._write(frame, number, part, own)
        frame.start(f"part{len(self.parts)}")
        flag = frame.assign(f"icmp ne i8 {frame.assign(f'load i8, ptr {own[0]}')}, 0")
        frame.lines.append(f"%fewer = sub {left}, 1")
        may = frame.apply(ops.greater, left, constant(1, I64))
        frame.lines.append(f"br i1 {frame.assign(f'and {may}, {flag}')}, label %part0, label %done")
        frame.start("done")
        for buffer, far, near in copied:
            if buffer.is_written:
                copy(far, near, buffer.local_bytes)
        return frame

    def _write(self, frame: KernelFrame, number: int, part: Part, own: list[str]) -> None:
        pointers = [frame.assign(f"getelementptr i8, ptr {own[k]}, i64 {n}") for k, n in part.places]
        status, (ahead, after_failure) = frame.kernel(part.code, pointers), part.jumps
        failed = frame.apply(ops.not_equal, status, constant(0, I64))
        other = f"failed{number}" if after_failure is None else f"part{number + after_failure}"
        frame.lines.append(f"br {failed}, label %{other}, label %part{number + ahead}")
        if after_failure is None:
            frame.start(other)
            frame.lines.append(f"ret {frame.apply(ops.add, status, constant(part.earlier_checks, I64))}")
