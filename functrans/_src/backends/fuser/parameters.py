"""Turning a kernel's buffers into numbered parameters, so that equal kernels share their code."""

from typing import NamedTuple

from functrans._src.backends.fuser.kernel import Affine, Kernel, Node, Op, Store
from functrans._src.ir import Atom


class Pointer(NamedTuple):
    buffer: Atom
    entry: int = 0


def numbered(kernel: Kernel) -> tuple[tuple[Node, ...], tuple[Store, ...], list[Pointer]]:
    """Its nodes and stores with a number for each buffer, and what each of those parameters points at."""
    found: dict[Atom, tuple[int, int]] = {}  # the parameter's number, and the first entry that is used

    def parameter(buffer: Atom, index: Affine) -> tuple[int, Affine]:
        parts = 2 if buffer.type.dtype.kind == "c" else 1
        number, start = found.setdefault(buffer, (len(found), index.constant // parts))
        return number, index.shifted(-start * parts)

    nodes = [
        Node(n.op, n.dtype, n.args, *parameter(n.data, n.at)) if n.at is not None and n.op is Op.LOAD else n
        for n in kernel.graph.nodes
    ]
    stores = [
        s if s.buffer is None else Store._make((*parameter(s.buffer, s.at), *s[2:])) for s in kernel.stores
    ]
    return tuple(nodes), tuple(stores), [Pointer(buffer, start) for buffer, (_, start) in found.items()]
