"""A target that is no machine, and an interpreter for the plans that the fuser makes for it."""

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.fuser.fusion import ExternalCall, fuse
from functrans._src.backends.fuser.kernel import Op
from functrans._src.backends.fuser.target import Strategy, Target
from functrans._src.control import while_p
from functrans._src.core import evaluate
from functrans._src.ir import Literal, Var, real_dtype
from functrans._src.primitives.contraction import contract_p

REQUIRED = {ops.select, ops.less, ops.not_equal, ops.invert, ops.bitwise_and, ops.bitwise_or}
REQUIRED |= {ops.add, ops.multiply, ops.maximum, ops.minimum}


class FakeTarget(Target):
    dtype_chars = "?lqd"
    worth_repeating = (4, 4)
    cache_bytes = 2**10
    small_domain = 0

    def __init__(self, instructions=(), functions=(), library=False, merges=True):
        self.instructions, self.functions = REQUIRED | set(instructions), set(functions)
        self.library, self.merges = library, merges

    def has_instruction(self, primitive, dtype):
        return primitive in self.instructions

    def has_function(self, primitive, dtypes):
        return primitive in self.functions

    def offload(self, equation):
        return Strategy.LIBRARY if self.library and equation.primitive is contract_p else None

    def library_form(self, equation):
        return None

    def accepts_strides(self, equation, position, strides):
        return False

    def cost(self, equation):
        return 1

    def can_merge(self, first, second):
        return self.merges


class Machine:
    """Runs a plan on flat buffers, a whole domain at a time."""

    def __init__(self, program, target, args):
        self.target, self.aliases = target, {}
        self.buffers = {v: np.ravel(x).copy() for v, x in zip(program.inputs, args, strict=True)}
        plan = fuse(program, target)
        self.run(plan)
        pairs = zip(plan.outputs, program.output_types, strict=True)
        self.results = [self.buffer(y).reshape(t.shape) for y, t in pairs]

    def buffer(self, atom):
        while atom in self.aliases:
            atom = self.aliases[atom]
        if isinstance(atom, Literal):
            return np.ravel(atom.value)
        return self.buffers.setdefault(atom, np.zeros(atom.type.size, atom.type.dtype))

    def floats(self, atom):
        return self.buffer(atom).view(real_dtype(atom.type.dtype))

    def run(self, plan):
        self.aliases.update(plan.aliases)
        for step in plan.steps:
            if not isinstance(step, ExternalCall):
                self.kernel(step)
            elif step.strategy is Strategy.CONTROL:
                self.control(step)
            else:
                self.call(step)

    def call(self, step):
        def read(atom, view):
            at = view.offset + sum(
                i * s for i, s in zip(np.indices(atom.type.shape), view.strides, strict=True)
            )
            return self.buffer(view.base)[at]

        args = [read(x, view) for x, view in step.operands.items() if isinstance(x, Var)]
        for v, y in zip(step.writes, evaluate(step.program, args, plain=True), strict=True):
            self.buffer(v)[:] = np.ravel(y)

    def control(self, step):
        ((primitive, operands, outputs, params),) = step.equations

        def run_body(body):
            self.run(body)
            for v, y in zip(outputs, [self.buffer(y).copy() for y in body.outputs], strict=True):
                self.buffer(v)[:] = y

        if primitive is not while_p:
            run_body(step.bodies[self.buffer(operands[0])[0]])
        while primitive is while_p and self.buffer(operands[params["consts"]])[0]:
            run_body(step.bodies[0])

    def kernel(self, kernel):
        axes, values = np.indices(kernel.domain), []

        def index(at):
            return at.constant + sum(by * (axes[s] if s >= 0 else values[~s]) for s, by in at.terms)

        for op, dtype, args, data, at in kernel.graph.nodes:
            operands = [values[i] for i in args]
            if op is Op.CONST:
                value = np.frombuffer(data, dtype)[0]
            elif op is Op.LOAD:
                value = self.floats(data)[np.where(operands[0], index(at), 0) if args else index(at)]
            elif op is Op.INSIDE:
                value = (index(at) >= 0) & (index(at) < data)
            elif op is Op.CALL:
                assert data in self.target.functions
                value = data.impl(*operands)
            else:
                assert op in self.target.instructions
                value = operands[0] if op is ops.convert_p else op.impl(*operands)
            values.append(np.asarray(value).astype(dtype))
        for store in kernel.stores:
            at, value, _ = map(
                np.ravel, np.broadcast_arrays(index(store.at), values[store.node], np.empty(kernel.domain))
            )
            if store.buffer is None:
                assert not value.any()
            elif store.combine is None:
                self.floats(store.buffer)[at] = value
            else:
                ufunc, target = store.combine.ufunc, self.buffer(store.buffer)
                if not store.accumulates:
                    target[at] = value if ufunc.identity is None else ufunc.identity
                ufunc.at(target, at, value)
