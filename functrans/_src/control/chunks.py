"""Running a Program for each example of a batch, a chunk of examples at a time."""

from collections.abc import Sequence

from functrans._src import primitives as ops
from functrans._src.control.bodies import vectorise
from functrans._src.control.recompute import recomputed
from functrans._src.control.scan import scan
from functrans._src.core import Value, derived, evaluate
from functrans._src.core.callbacks import calls_back
from functrans._src.ir import ArrayType, Atom, Program, Var, last_uses, programs_in
from functrans._src.primitives.rules import batch_size
from functrans._src.rewrites import batch_program, simplify
from functrans._src.rewrites.masks import Mask, omit, pick
from functrans._src.staging import stage

# What one chunk of a derivative's directions may hold.
CHUNK_BYTES = 2**25


@derived
def peak_bytes(program: Program) -> int:
    """The most that the values it makes hold at one time, with those inside its bodies."""
    inputs, held, peak = set(program.inputs), 0, 0
    for equation, dying in zip(program.equations, last_uses(program), strict=True):
        held += sum(v.type.nbytes for v in equation.outputs)
        peak = max(peak, held + max(map(peak_bytes, programs_in(equation.params)), default=0))
        held -= sum(v.type.nbytes for v in dying if v not in inputs)
    return peak


def fitting_chunk(size: int, needed_bytes: int) -> int:
    """How many examples fit in a chunk, if all `size` need so much. One that leaves no remainder compiles sooner."""
    most = min(max(CHUNK_BYTES * size // max(needed_bytes, 1), 1), size)
    return next((chunk for chunk in range(most, most * 2 // 3, -1) if not size % chunk), most)


@derived
def hoist(program: Program, batched: Mask) -> tuple[Program, Program]:
    """The work that all examples share, and the rest. The first gives the further inputs of the second."""
    varying: set[Atom] = set(pick(program.inputs, batched))
    before, inside = [], []
    for equation in program.equations:
        if varying.isdisjoint(equation.inputs) and not calls_back(equation.primitive, equation.params):
            before.append(equation)
        else:
            inside.append(equation)
            varying.update(equation.outputs)
    read = dict.fromkeys([*[x for e in inside for x in e.inputs], *program.outputs])
    shared = [v for v in read if isinstance(v, Var) and v not in varying]
    return (
        Program(omit(program.inputs, batched), before, shared),
        Program([*pick(program.inputs, batched), *shared], inside, program.outputs),
    )


def _loop(body: Program, batches: Sequence[Value], shared: Sequence[Value], chunk: int) -> list[Value]:
    """A row of each output for each example. A backward pass computes each chunk again, and so holds only one."""
    mask, every = (True,) * len(batches) + (False,) * len(shared), [True] * len(body.outputs)
    steps, rest = divmod(batch_size(mask, batches), chunk)
    whole = steps * chunk

    def of_chunk(rows: Sequence[Value], size: int) -> list[Value]:
        return recomputed(lambda: vectorise(body, [*rows, *shared], mask, size, every))

    stacks = [ops.reshape(ops.slice_axis(x, 0, slice(whole)), (steps, chunk, *x.shape[1:])) for x in batches]
    _, results = scan(lambda _, rows: ([], of_chunk(rows, chunk)), [], stacks, steps, False)
    results = [ops.reshape(y, (whole, *y.shape[2:])) for y in results]
    if not rest:
        return results
    last = of_chunk([ops.slice_axis(x, 0, slice(whole, None)) for x in batches], rest)
    return [ops.concatenate(pair, 0) for pair in zip(results, last, strict=True)]


@derived
def batch_in_chunks(program: Program, batched: Mask, size: int, chunk: int) -> tuple[Program, Mask]:
    """`batch_program`, as a loop over chunks of at most `size` examples."""
    before, body = hoist(program, batched)
    mask = (True,) * sum(batched) + (False,) * len(before.outputs)
    flags = batch_program(body, mask, chunk)[1]
    made = {v for equation in body.equations for v in equation.outputs}
    looped = list(dict.fromkeys([y for y in body.outputs if y in made]))

    def function(*args: Value) -> list[Value]:
        batches, shared = pick(args, batched), evaluate(before, omit(args, batched))
        results = _loop(Program(body.inputs, body.equations, looped), batches, shared, chunk)
        rows: dict[Atom, Value] = dict(zip(looped, results, strict=True))
        given: dict[Atom, Value] = dict(zip(body.inputs, batches + shared, strict=True))
        return [
            (rows[y] if flag else rows[y][0]) if y in rows else given[y] if isinstance(y, Var) else y.value
            for y, flag in zip(body.outputs, flags, strict=True)
        ]

    types = [
        ArrayType((size, *t.shape), t.dtype) if flag else t
        for t, flag in zip(program.input_types, batched, strict=True)
    ]
    return simplify(stage(function, types)), flags
