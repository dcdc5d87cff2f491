"""The frame of every compiled function, `i64 (ptr slots, ptr arguments, i64 chunk)`.

Parameter k is the address in slot `arguments[2k]`, plus `arguments[2k + 1]` bytes. The result is the number
of the first check that failed, or 0.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.cpu.llvm.instructions import FunctionBody, Register, constant, identity
from functrans._src.backends.cpu.numpy_loops import UfuncLoop
from functrans._src.backends.fuser.kernel import Operation
from functrans._src.ir import DType

I64: DType = np.dtype(np.int64)
CHUNK = Register("%chunk", I64)

# What has been reduced so far: by its number and the instruction that combines it.
Partials: TypeAlias = dict[tuple[int, Operation], Register]


class Frame(FunctionBody):
    def __init__(self, parameters: int) -> None:
        super().__init__()
        self.stack: list[str] = []
        self.status = "0"
        self.pointers = [self._parameter(k) for k in range(parameters)]

    def _parameter(self, k: int) -> str:
        slot, offset = (
            self.assign(f"load i64, ptr {self.assign(f'getelementptr i64, ptr %arguments, i64 {2 * k + i}')}")
            for i in (0, 1)
        )
        start = self.assign(f"load ptr, ptr {self.assign(f'getelementptr ptr, ptr %slots, i64 {slot}')}")
        return self.assign(f"getelementptr i8, ptr {start}, i64 {offset}")

    def reserve(self, type: str) -> str:
        name = self.fresh()
        self.stack.append(f"{name} = alloca {type}, align 64")
        return name

    def opaque(self, mask: Register) -> Register:
        """The same mask of 8 or more lanes, about which the code generator can infer nothing."""
        bits = f"i{mask.lanes}"
        cell = self.reserve(bits)
        self.lines.append(f"store {bits} {self.assign(f'bitcast {mask} to {bits}')}, ptr {cell}")
        loaded = self.assign(f"load volatile {bits}, ptr {cell}")
        return self.value(f"bitcast {bits} {loaded} to {mask.type}", mask.dtype, mask.lanes)

    def _array(self, items: Sequence[str]) -> str:
        array = self.reserve(f"[{len(items)} x i64]")
        for i, item in enumerate(items):
            self.lines.append(f"store {item}, ptr {self.assign(f'getelementptr i64, ptr {array}, i64 {i}')}")
        return array

    def call_loop(
        self, loop: UfuncLoop | None, pointers: Sequence[str], sizes: Sequence[int], strides: Sequence[int]
    ) -> None:
        assert loop is not None
        arrays = [
            self._array([f"ptr {p}" for p in pointers]),
            *[self._array([f"i64 {n}" for n in ns]) for ns in (sizes, strides)],
        ]
        function, context, data = (f"inttoptr (i64 {address} to ptr)" for address in loop[:3])
        self.assign(f"call i32 {function}({', '.join(f'ptr {p}' for p in (context, *arrays, data))})")

    def loop(
        self, start: Register, stop: Register, step: int, body: Callable[[Register], Partials]
    ) -> Partials:
        """`for counter in range(start, stop, step)`, which runs at least once, reducing what `body` returns."""
        before, head, after = self.label, self.fresh("loop"), self.fresh("after")
        self.lines.append(f"br label %{head}")
        self.start(head)
        place, counter = len(self.lines), Register(self.fresh(), I64)
        self.lines.append("")
        carried, totals = [], {}
        for key, term in body(counter).items():
            running = term._replace(name=self.fresh())
            totals[key] = self.apply(key[1], running, term)
            first = self.widen(identity(key[1], term.dtype), term.lanes)
            carried.append((running, first, totals[key]))
        following = self.apply(ops.add, counter, constant(step, I64))
        self.lines.append(f"br {self.apply(ops.less, following, stop)}, label %{head}, label %{after}")
        self.lines[place] = "\n".join(
            f"{phi.name} = phi {phi.type} [{first.name}, %{before}], [{later.name}, %{self.label}]"
            for phi, first, later in [(counter, start, following), *carried]
        )
        self.start(after)
        return totals

    def fold(
        self, count: int, first: list[Register], body: Callable[[Register, list[Register]], list[Register]]
    ) -> list[Register]:
        """`values = body(counter, values)` for each counter below a positive `count`, from `first`."""
        before, values = self.label, [x._replace(name=self.fresh()) for x in first]
        later: list[Register] = []

        def step(counter: Register) -> Partials:
            place = len(self.lines)
            later.extend(body(counter, values))
            self.lines[place:place] = [
                f"{x.name} = phi {x.type} [{a.name}, %{before}], [{b.name}, %{self.label}]"
                for x, a, b in zip(values, first, later, strict=True)
            ]
            return {}

        self.loop(constant(0, I64), constant(count, I64), 1, step)
        return later

    def text(self, name: str) -> str:
        body = "\n".join([*self.stack, *self.lines, f"ret i64 {self.status}"])
        return f"define i64 @{name}(ptr %slots, ptr %arguments, i64 %chunk) #0 {{\nentry:\n{body}\n}}\n"


class Routine(Protocol):
    """A function that is not made from a kernel. Equal ones are compiled once."""

    @property
    def work(self) -> int: ...

    @property
    def chunks(self) -> int: ...

    def emit(self) -> Frame: ...
