"""A compiled Program: its table of steps, its buffers, and the call."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from functrans._src.backends.cpu.control_flow import TaskBuilder
from functrans._src.backends.cpu.driver import HEADER, PAUSED, STATUS_BITS, driver
from functrans._src.backends.cpu.llvm import machine
from functrans._src.backends.cpu.target import CpuTarget
from functrans._src.backends.cpu.tasks import Task
from functrans._src.backends.cpu.threads import WORKERS, share_address
from functrans._src.backends.cpu.workspaces import Workspace, Workspaces
from functrans._src.backends.fuser.fusion import ExternalCall, fuse
from functrans._src.backends.fuser.memory import lay_out, lifetimes
from functrans._src.backends.fuser.placement import Strided
from functrans._src.backends.numpy.heap import expect_arrays
from functrans._src.backends.numpy.results import after_failure
from functrans._src.backends.numpy.source import numpy_function
from functrans._src.ir import ArrayType, Atom, Concrete, Equation, Literal, Program, Shape, Var
from functrans._src.usercode import define

_STATUS_MASK = (1 << STATUS_BITS) - 1
_CALL = """
def call(args):
    arrays = ({arrays})
    {start}
    try:
        workspace = free.pop()
    except IndexError:
        workspace = new()
    try:
        stop = run({table}, workspace[0], arrays, 1)
        return stop != {done} and go_on(stop, workspace, arrays) or [{results}]
    except SystemError as error:  # a ufunc's loop has raised, as SciPy's do under its errstate
        raise error.__cause__ or error from None
    finally:
        free.append(workspace)
"""


class _Place(NamedTuple):
    slot: int
    offset: int  # in bytes


class _View(NamedTuple):
    place: _Place
    type: ArrayType
    strides: Shape | None  # in bytes

    def array(self, slots: Sequence[Concrete]) -> Concrete:
        return np.ndarray(*self.type, slots[self.place.slot], self.place.offset, self.strides)


class _PythonCall(NamedTuple):
    program: Program
    operands: list[_View]
    results: list[_View]


class Executable:
    """Slots hold the inputs, the outputs, the temporaries' block, then the constants."""

    def __init__(self, program: Program) -> None:
        processor = machine.host()
        plan, builder = fuse(program, CpuTarget()), TaskBuilder(processor.vector_bytes)
        tasks = builder.tasks(plan)
        self._source = program.copy()
        self._output_types = program.output_types
        expect_arrays(self._output_types)
        self._constants: list[Concrete] = []
        self._run, _ = driver()

        places = self._place_buffers(tasks, [*program.inputs, *plan.outputs], builder.owner)
        self._functions = machine.compile_kernels([t.code for t in tasks if t.code is not None], processor)
        # By the step at which the driver returned: the next step, what to call, and what its checks mean.
        self._stops: dict[int, tuple[int, _PythonCall | None, Sequence[Equation]]] = {}
        starts = list(itertools.accumulate([HEADER + 2 * len(task.arguments) for task in tasks], initial=1))
        self._is_shared = any(task.chunks.stop > 1 for task in tasks)
        table = [share_address() if self._is_shared else 0]
        for i, task in enumerate(tasks):
            following, after_failure = (-1 if jump is None else starts[i + jump] for jump in task.jumps)
            if task.call or task.checks:
                call = _python_call(task.call, places) if task.call else None
                self._stops[starts[i]] = following, call, task.checks
            address = 0 if task.code is None else self._functions[task.code].address
            table += [address, following, after_failure, task.work, task.chunks.start << 8 | len(task.chunks)]
            for buffer, entry in task.arguments:
                table += [places[buffer].slot, places[buffer].offset + entry * buffer.type.dtype.itemsize]
        self._done = len(table) << STATUS_BITS
        self._table = np.array([*table, 0], np.int64)
        self._table_address = self._table.ctypes.data

    def _place_buffers(
        self, tasks: list[Task], bound: list[Atom], owner: Callable[[Atom], Atom]
    ) -> dict[Atom, _Place]:
        self._block_slot = len(bound)
        places = {owner(atom): _Place(slot, 0) for slot, atom in enumerate(bound)}
        lives = lifetimes([atom for atom in map(owner, task.buffers) if atom not in places] for task in tasks)
        for atom in [atom for atom in lives if isinstance(atom, Literal)]:
            self._constants.append(np.asarray(atom.value, order="C"))
            places[atom] = _Place(self._block_slot + len(self._constants), 0)
            del lives[atom]
        offsets, self.block_bytes = lay_out(lives)
        places |= {atom: _Place(self._block_slot, offset) for atom, offset in offsets.items()}
        self._constant_addresses = [array.ctypes.data for array in self._constants]
        return {atom: places[owner(atom)] for task in tasks for atom in task.buffers}

    def function(self) -> Callable[[Sequence[Concrete]], list[Concrete]]:
        """From plain arrays to the results. It is straight-line code for as long as the driver runs on."""
        namespace: dict[str, object] = {"asarray": np.asarray, "empty": np.empty, "WORKERS": WORKERS}
        spaces = Workspaces(self.block_bytes, self._block_slot, self._constant_addresses)
        namespace |= {"run": self._run, "free": spaces.free(), "new": spaces.new, "go_on": self._go_on}
        namespace |= {f"d{i}": t.dtype for i, t in enumerate(self._output_types)}
        results = list(enumerate(self._output_types))
        source = _CALL.format(
            arrays="".join(
                [f"asarray(args[{i}], None, 'C'), " for i in range(len(self._source.inputs))]
                + [f"(r{i} := empty({t.shape}, d{i})), " for i, t in results]
            ),
            start="WORKERS.are_started or WORKERS.start()" if self._is_shared else "",
            table=self._table_address,
            done=self._done,
            results=", ".join(f"r{i}" if t.shape else f"r{i}[()]" for i, t in results),
        )
        return define("call", source, namespace)

    def _go_on(self, stop: int, workspace: Workspace, bound: Sequence[Concrete]) -> list[Concrete] | None:
        """Do what makes the driver return, until it is done. If a check has failed, this gives NumPy's results."""
        arrays = (*bound, workspace.block, *self._constants)
        while stop != self._done:
            step = stop >> STATUS_BITS
            if stop & _STATUS_MASK != PAUSED:  # a pause only lets Python see a Ctrl-C
                step, call, checks = self._stops[step]
                if call is None:
                    failed = checks[(stop & _STATUS_MASK) - 1]
                    return after_failure(failed, self._source, bound[: len(self._source.inputs)])
                with np.errstate(all="ignore"):
                    results = numpy_function(call.program)(*[view.array(arrays) for view in call.operands])
                    for target, result in zip(call.results, results, strict=True):
                        target.array(arrays)[...] = result
            stop = self._run(self._table_address, workspace.address, (), step)
        return None


def _python_call(call: ExternalCall, places: dict[Atom, _Place]) -> _PythonCall:
    def locate(atom: Atom, view: Strided) -> _View:
        (slot, offset), itemsize = places[view.base], atom.type.dtype.itemsize
        strides = tuple(stride * itemsize for stride in view.strides) if atom.type.size else None
        return _View(_Place(slot, offset + view.offset * itemsize), atom.type, strides)

    operands = [locate(atom, view) for atom, view in call.operands.items() if isinstance(atom, Var)]
    return _PythonCall(call.program, operands, [locate(v, Strided.whole(v)) for v in call.writes])
