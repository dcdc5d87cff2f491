"""Tasks as Python functions that give a stream its work, in graphs where they can.

A graph keeps the addresses that it was captured with. So it holds only tasks whose buffers are all among the
constants or in the block, and is captured again if the block has moved.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import cupy
import numpy as np

from functrans._src.backends.cuda.compiler import compile_kernels
from functrans._src.backends.cuda.functions import FUNCTIONS
from functrans._src.backends.cuda.lanes import Lane
from functrans._src.backends.cuda.tasks import Control, Launch, PythonCall, Routine, Task, launch_count, walk
from functrans._src.backends.fuser.fusion import ExternalCall
from functrans._src.backends.fuser.parameters import Pointer
from functrans._src.backends.fuser.placement import Strided
from functrans._src.backends.fuser.target import Strategy
from functrans._src.backends.numpy.source import numpy_function
from functrans._src.core import BoundedCache
from functrans._src.ir import Atom, Equation

MIN_GRAPH = 3  # launches
MAX_UNROLLED = 2048  # launches of a loop that one graph holds
CONSTANTS, BLOCK = -2, -1  # the slots that follow a call's arguments and results


class Place(NamedTuple):
    slot: int
    offset: int = 0  # in bytes


class Call(NamedTuple):
    stream: cupy.cuda.Stream
    arrays: Sequence[cupy.ndarray]  # by slot
    addresses: Sequence[int]


Action: TypeAlias = Callable[[Call], None]


class CheckFailed(Exception):
    """Its argument is the equation behind the check."""


class _View(NamedTuple):
    place: Place
    atom: Atom
    strides: tuple[int, ...]  # in bytes

    def array(self, call: Call) -> cupy.ndarray:
        if not self.atom.type.size:
            return cupy.empty(*self.atom.type)
        return cupy.ndarray(
            *self.atom.type, call.arrays[self.place.slot].data + self.place.offset, self.strides
        )


def _in_turn(actions: Sequence[Action], times: int = 1) -> Action:
    def run(call: Call) -> None:
        for _ in range(times):
            for action in actions:
                action(call)

    return run


def _captured(action: Action, recorder: cupy.cuda.Stream) -> Action:
    graphs: BoundedCache[int, cupy.cuda.Graph] = BoundedCache(4)

    def run(call: Call) -> None:
        if (graph := graphs.get(call.addresses[BLOCK])) is None:
            recorder.begin_capture()
            try:
                action(call._replace(stream=recorder))
            finally:
                graph = recorder.end_capture()
            graphs.remember(call.addresses[BLOCK], graph)
        graph.launch(call.stream)

    return run


class Actions:
    """A failed check lowers the word `failure` to its number, and the work goes on until the host looks."""

    def __init__(
        self, tasks: Sequence[Task], places: Mapping[Atom, Place], failure: Atom, lane: Lane
    ) -> None:
        self._places, self._failure, self._lane = places, failure, lane
        launches = [task for task in walk(tasks) if isinstance(task, Launch)]
        self._functions = compile_kernels(launch.source for launch in launches)
        counts = itertools.accumulate([len(launch.checks) for launch in launches], initial=0)
        self._first_checks = dict(zip(map(id, launches), counts, strict=False))
        self._look = self._looking([check for launch in launches for check in launch.checks])

    def whole(self, tasks: Sequence[Task]) -> Action:
        """It waits for the device only if there are checks."""
        return _in_turn([self._sequence(tasks), self._look])

    def _looking(self, checks: Sequence[Equation]) -> Action:
        word = self._view(self._failure)

        def look(call: Call) -> None:
            if checks and (number := int(word.array(call).get())) < len(checks):
                raise CheckFailed(checks[number])

        return look

    def _place(self, pointer: Pointer) -> Place:
        slot, offset = self._places[pointer.buffer]
        return Place(slot, offset + pointer.entry * pointer.buffer.type.dtype.itemsize)

    def _view(self, atom: Atom, view: Strided | None = None) -> _View:
        base, offset, strides = view or Strided.whole(atom)
        itemsize = atom.type.dtype.itemsize
        return _View(self._place(Pointer(base, offset)), atom, tuple([by * itemsize for by in strides]))

    def _numbers(self, arguments: Sequence[Pointer | int]) -> Callable[[Call], list[int]]:
        places = [self._place(x) if isinstance(x, Pointer) else (None, x) for x in arguments]
        return lambda call: [n if slot is None else call.addresses[slot] + n for slot, n in places]

    def _fits_graph(self, task: Task) -> bool:
        return launch_count([task]) <= MAX_UNROLLED and all(self._places[x].slot < 0 for x in task.buffers)

    def _sequence(self, tasks: Sequence[Task], in_graph: bool = False) -> Action:
        actions = []
        for fits, group in itertools.groupby(tasks, self._fits_graph):
            some = list(group)
            if fits and not in_graph and launch_count(some) >= MIN_GRAPH:
                actions.append(_captured(self._sequence(some, True), self._lane.recorder))
            else:
                actions += [self._action(task, in_graph) for task in some]
        return _in_turn(actions)

    def _action(self, task: Task, in_graph: bool) -> Action:
        if isinstance(task, Launch):
            return self._launch(task)
        if isinstance(task, Routine):
            libraries, numbers = self._lane.libraries, self._numbers(task.arguments)
            libraries.prepare(task.name)
            return lambda call: libraries.call(task.name, numbers(call), call.stream)
        if isinstance(task, PythonCall):
            return (
                self._by_cupy(task.call)
                if task.call.strategy is Strategy.LIBRARY
                else self._on_host(task.call)
            )
        return (
            self._waiting(task) if task.trips is None else self._counted(task.bodies[0], task.trips, in_graph)
        )

    def _launch(self, task: Launch) -> Action:
        # CuPy passes a Python int as 64 bits, whatever the parameter is. So every parameter has that size.
        reporting: list[Pointer | int] = [Pointer(self._failure), self._first_checks[id(task)]]
        numbers = self._numbers([*task.arguments, *(reporting if task.checks else ())])
        function, blocks, threads = self._functions[task.source], task.source.blocks, (task.source.threads,)
        return lambda call: function(blocks, threads, numbers(call), 0, call.stream)

    def _counted(self, body: Sequence[Task], trips: int, in_graph: bool) -> Action:
        """A loop that is too long for one graph replays one that holds many of its steps."""
        count = launch_count(body)
        if in_graph or not count or not all(map(self._fits_graph, body)):
            return _in_turn([self._sequence(body, in_graph)], trips)
        step, many = self._sequence(body, True), max(int(MAX_UNROLLED // count), 1)
        steps, rest = (_captured(_in_turn([step], n), self._lane.recorder) for n in (many, trips % many))
        return _in_turn([_in_turn([steps], trips // many), *[rest] * bool(trips % many)])

    def _waiting(self, task: Control) -> Action:
        bodies, view, look = list(map(self._sequence, task.bodies)), self._view(task.selector), self._look

        def selector(call: Call) -> int:
            look(call)  # after a failure, a loop might never end
            return int(view.array(call).get())

        def loop(call: Call) -> None:
            while selector(call):
                bodies[0](call)

        return loop if task.is_loop else lambda call: bodies[selector(call)](call)

    def _by_cupy(self, step: ExternalCall) -> Action:
        ((primitive, inputs, outputs, params),) = step.equations
        operands, results = [self._view(x, step.operands[x]) for x in inputs], list(map(self._view, outputs))

        def run(call: Call) -> None:
            values = FUNCTIONS[primitive](*[view.array(call) for view in operands], **params)
            for view, value in zip(results, values, strict=True):
                cupy.copyto(view.array(call), value)

        return run

    def _on_host(self, step: ExternalCall) -> Action:
        program, look = step.program, self._look
        operands = [self._view(x, step.operands[x]) for x in program.inputs]
        results = list(map(self._view, step.writes))

        def run(call: Call) -> None:
            look(call)  # after a failure, NumPy might raise another error
            with np.errstate(all="ignore"):
                values = numpy_function(program)(*[view.array(call).get()[()] for view in operands])
            for view, value in zip(results, values, strict=True):
                view.array(call).set(np.asarray(value, view.atom.type.dtype, "C"))

        return run
