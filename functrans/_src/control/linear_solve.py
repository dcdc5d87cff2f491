"""Solving A x = b by any means, with derivatives from A's products alone: dx = A⁻¹ (db − dA x)."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.control.bodies import push
from functrans._src.core import Linear, Primitive, Tangent, Value, known
from functrans._src.ir import Concrete, Program
from functrans._src.rewrites.masks import Mask

# (the constants of A, right-hand sides along axis 0) -> a solution for each
Solver: TypeAlias = Callable[[Sequence[Concrete], Concrete], Concrete]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class System:
    """`product` takes the constants of A and then one x. `adjoint` is the system of Aᴴ, or None if that is A."""

    product: Program
    solve: Solver
    adjoint: Callable[[], "System"] | None = None


def _solve(b: Concrete, *constants: Concrete, system: System) -> Concrete:
    shape = system.product.inputs[-1].type.shape
    return np.asarray(system.solve(constants, b.reshape(-1, *shape)), b.dtype).reshape(b.shape)


def _jvp(tangents: Sequence[Tangent], x: Value, b: Value, *constants: Value, system: System) -> Tangent:
    change, *moves = tangents
    if any(move is not None for move in moves):
        shape = system.product.inputs[-1].type.shape
        rows = ops.reshape(x, (x.size // max(int(np.prod(shape)), 1), *shape))
        pushed = [
            push(system.product, [*constants, rows[i]], [*moves, None])[1][0] for i in range(rows.shape[0])
        ]
        moved = ops.reshape(ops.stack([ops.instantiate(part, rows[0]) for part in pushed], 0), x.shape)
        change = -moved if change is None else change - moved
    return None if change is None else linear_solve(change, *constants, system=system)


def _transpose(ct: Value, b: Value | Linear, *constants: Value | Linear, system: System) -> Sequence[Tangent]:
    adjoint = system if system.adjoint is None else system.adjoint()
    return [linear_solve(ct, *map(known, constants), system=adjoint), *[None] * len(constants)]


def _batch(batched: Mask, b: Value, *constants: Value, system: System) -> Value:
    if not any(batched[1:]):
        return linear_solve(b, *constants, system=system)
    operands = list(zip((b, *constants), batched, strict=True))
    size = next(x.shape[0] for x, flag in operands if flag)
    return ops.stack(
        [linear_solve(*[x[i] if flag else x for x, flag in operands], system=system) for i in range(size)], 0
    )


# `b` may have further leading axes, for systems that share A.
linear_solve: Primitive = Primitive(
    "linear_solve",
    impl=_solve,
    type_rule=lambda b, *constants, system: b,
    jvp=_jvp,
    transpose=_transpose,
    batch=_batch,
)
