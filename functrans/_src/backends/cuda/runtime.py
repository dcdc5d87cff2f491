"""A compiled Program: its memory on the device, and the call.

All work goes to the caller's current stream, so it is ordered as CuPy's own operations are. Small arguments and
results are copied to and from the block, by one launch each way, so that graphs can hold what touches them. Large
ones stay where they are.
"""

from collections.abc import Callable, Sequence

import cupy
import numpy as np

from functrans._src.backends.cuda.actions import (
    BLOCK,
    CONSTANTS,
    MIN_GRAPH,
    Actions,
    Call,
    CheckFailed,
    Place,
)
from functrans._src.backends.cuda.lanes import Lane, current_lane
from functrans._src.backends.cuda.layout import CudaLayout
from functrans._src.backends.cuda.target import CudaTarget
from functrans._src.backends.cuda.tasks import Control, Task, copy_tasks, launch_count, walk
from functrans._src.backends.fuser.fusion import fuse
from functrans._src.backends.fuser.memory import lay_out, lifetimes
from functrans._src.backends.numpy.results import after_failure
from functrans._src.core import BoundedCache
from functrans._src.core.device import explaining_failures, is_on_device, on_device, on_host
from functrans._src.ir import Atom, Concrete, Literal, Program, Var
from functrans.errors import FunctransValueError

MAX_COPIED_BYTES = 4 * 2**20  # copying this much takes about as long as a launch
# A larger block goes back to CuPy's pool after each call, so that Programs share the memory.
MAX_KEPT_BYTES = 16 * 2**20
_ALIGNMENT = 256  # cuBLAS takes unaligned matrices, but is slower on them
_NO_FAILURE = np.array(2**64 - 1, np.uint64)


def _with_copies(
    tasks: list[Task], outside: list[Atom], inputs: int, owner: Callable[[Atom], Atom]
) -> tuple[list[Task], list[Atom]]:
    """The tasks between the copies in and out, and the buffers that are then the call's own arrays."""
    if launch_count(tasks) < MIN_GRAPH + 2:
        return tasks, outside
    used = {owner(atom) for task in tasks for atom in task.buffers}
    in_loops = {owner(atom) for task in tasks if isinstance(task, Control) for atom in task.buffers}
    own: list[Atom] = [
        Var(atom.type)
        if atom in in_loops or (atom in used and atom.type.nbytes <= MAX_COPIED_BYTES)
        else atom
        for atom in outside
    ]
    moved = [
        (slot, new, old) for slot, (new, old) in enumerate(zip(own, outside, strict=True)) if new is not old
    ]
    before = copy_tasks([(new, old) for slot, new, old in moved if slot < inputs])
    after = copy_tasks([(old, new) for slot, new, old in moved if slot >= inputs])
    return [*before, *tasks, *after], own


def _packed(literals: Sequence[Literal]) -> tuple[dict[Atom, int], cupy.ndarray]:
    """The offset of each in one array on the device. The first is at 0."""
    offsets, size = lay_out({literal: (0, 0, literal.type.nbytes) for literal in literals}, _ALIGNMENT)
    host = np.zeros(size, np.uint8)
    for literal, offset in offsets.items():
        np.ndarray(*literal.type, host, offset)[...] = literal.value
    return dict(offsets.items()), cupy.asarray(host)


class _Instance:
    """A Program as it runs on one stream, where calls never overlap."""

    def __init__(self, program: Program, lane: Lane) -> None:
        plan, layout = fuse(program, CudaTarget()), CudaLayout(lane.libraries)
        tasks, owner = layout.tasks(plan), layout.owner
        outside = [owner(atom) for atom in (*program.inputs, *plan.outputs)]
        tasks, outside = _with_copies(tasks, outside, len(program.inputs), owner)

        places = {atom: Place(slot) for slot, atom in enumerate(outside)}
        steps = [task.held if isinstance(task, Control) else task.buffers for task in walk(tasks)]
        lives = lifetimes([atom for atom in map(owner, step) if atom not in places] for step in steps)
        failure = Literal(_NO_FAILURE)
        offsets, self._constants = _packed([failure, *[atom for atom in lives if isinstance(atom, Literal)]])
        places |= {atom: Place(CONSTANTS, offset) for atom, offset in offsets.items()}
        offsets, self._block_bytes = lay_out(
            {v: life for v, life in lives.items() if v not in places}, _ALIGNMENT
        )
        places |= {atom: Place(BLOCK, offset) for atom, offset in offsets.items()}
        places |= {atom: places[owner(atom)] for step in steps for atom in step}

        self._stream, self._is_clean = lane.stream, True
        self._free: list[cupy.ndarray] = []
        self._run = Actions(tasks, places, failure, lane).whole(tasks)

    def __call__(self, bound: Sequence[cupy.ndarray]) -> None:
        if not self._is_clean:
            cupy.ndarray((), np.uint64, self._constants.data).set(_NO_FAILURE)
        block = self._free.pop() if self._free else cupy.empty(self._block_bytes, np.uint8)
        arrays, self._is_clean = (*bound, self._constants, block), False
        self._run(Call(self._stream, arrays, [array.data.ptr for array in arrays]))
        self._is_clean = True
        if self._block_bytes <= MAX_KEPT_BYTES:
            self._free.append(block)


class Executable:
    """Call it with NumPy or CuPy arrays. If any is CuPy's, the results are too, and may not be ready yet."""

    def __init__(self, program: Program) -> None:
        self._source, self._output_types = program.copy(), program.output_types
        self._instances: BoundedCache[Lane, _Instance] = BoundedCache(8)

    @explaining_failures
    def __call__(self, args: Sequence[Concrete]) -> list[Concrete]:
        lane, stays = current_lane(), False
        arrays = []
        for x in args:
            if is_on_device(x):
                stays = True
                _check_device(x, lane.device)
            arrays.append(x if type(x) is cupy.ndarray and x.flags.c_contiguous else on_device(x))
        results = [cupy.empty(shape, dtype) for shape, dtype in self._output_types]
        try:
            with lane.lock:
                instance = self._instances.get(lane) or self._instances.remember(
                    lane, _Instance(self._source, lane)
                )
                instance(arrays + results)
        except CheckFailed as failure:
            failed = failure.args[0]
        else:
            return results if stays else list(map(on_host, results))
        results = after_failure(failed, self._source, list(map(on_host, args)))
        return list(map(on_device, results)) if stays else results


def _check_device(x: cupy.ndarray, device: int) -> None:
    if x.size and x.data.device_id != device:
        raise FunctransValueError(
            f"An argument is on GPU {x.data.device_id}, but the current one is GPU {device}.\n"
            "Make the call inside `with array.device:`, and copy the other arguments there with cupy.asarray."
        )
