"""Laying out a Program's tasks in one list, where loops and branches are jumps."""

from collections.abc import Sequence

import numpy as np

from functrans._src.backends.cpu.matrix_tasks import MatrixTasks
from functrans._src.backends.cpu.tasks import Task, kernel_tasks
from functrans._src.backends.fuser.fusion import Plan, fuse
from functrans._src.backends.fuser.kernel import Affine, Graph, Kernel, Node, Store
from functrans._src.backends.fuser.lowering import TINY, Kind, lower, overwritten
from functrans._src.control import while_p
from functrans._src.ir import BOOL, Atom, Equation, Program, Var
from functrans._src.rewrites.builder import Builder


def plan_bodies(equation: Equation) -> list[tuple[Plan, dict[Atom, Atom]]]:
    """The plan for a loop's body or for each branch, and the operand that each of its inputs stands for."""
    is_loop = equation.primitive is while_p
    first = 0 if is_loop else 1  # a branch does not take the index
    plans = []
    for body in [equation.params["body"]] if is_loop else equation.params["branches"]:
        inputs, builder = [Var(v.type) for v in body.inputs], Builder(lambda primitive: ())
        outputs = builder.inline(body, inputs)
        donated = [inputs[i - first] for i in overwritten(equation)]
        operands: dict[Atom, Atom] = dict(zip(inputs, equation.inputs[first:], strict=True))
        plans.append((fuse(lower(Program(inputs, builder.equations, outputs)), donated), operands))
    return plans


class Layout:
    def __init__(self, vector_bytes: int) -> None:
        self._vector_bytes = vector_bytes
        self._shares: dict[Atom, Atom] = {}

    def owner(self, atom: Atom) -> Atom:
        """The one among the variables that share a buffer that stands for it."""
        chain = []
        while atom in self._shares:
            chain.append(atom)
            atom = self._shares[atom]
        self._shares.update(dict.fromkeys(chain, atom))
        return atom

    def tasks(self, plan: Plan) -> list[Task]:
        self._shares.update(plan.aliases)
        tasks, matrices = [], MatrixTasks(self._vector_bytes)
        for step in plan.steps:
            if isinstance(step, Kernel):
                tasks += kernel_tasks(step, self._vector_bytes)
            elif step.kind is Kind.CONTROL:
                (equation,) = step.equations
                tasks += self._loop(equation) if equation.primitive is while_p else self._branches(equation)
            else:
                tasks += matrices.tasks(step) if step.kind is Kind.MATRIX else [Task(None, call=step)]
        return tasks

    def _jump(
        self, selector: Atom, value: int, if_equal: int, otherwise: int, holds: Sequence[Atom] = ()
    ) -> Task:
        graph, dtype = Graph(()), selector.type.dtype
        differs = graph.apply(
            "not_equal",
            graph.add(Node("load", dtype, (), selector, Affine())),
            graph.constant(value, dtype),
            dtype=BOOL,
        )
        (task,) = kernel_tasks(
            Kernel(graph, [Store(None, Affine(), differs, "bitwise_or")]), self._vector_bytes
        )
        return task._replace(jumps=(if_equal, otherwise), holds=holds)

    def _bodies(self, equation: Equation) -> list[list[Task]]:
        """The tasks of each body, which leave its results in the buffers of the equation's."""
        bodies = []
        for plan, operands in plan_bodies(equation):
            self._shares.update(operands)
            tasks = self.tasks(plan)
            bodies.append(
                tasks + self._pass_on(tasks, plan.outputs, [self.owner(y) for y in equation.outputs])
            )
        return bodies

    def _branches(self, equation: Equation) -> list[Task]:
        index = equation.inputs[0]
        tasks: list[Task] = []
        for number, own in reversed(list(enumerate(self._bodies(equation)))):
            if tasks:
                own = [
                    self._jump(index, number, 1, len(own) + 2),
                    *own,
                    self._jump(index, number, len(tasks) + 1, len(tasks) + 1),
                ]
            tasks = own + tasks or [self._jump(index, number, 1, 1)]
        return tasks

    def _loop(self, equation: Equation) -> list[Task]:
        (body,) = self._bodies(equation)
        flag = equation.outputs[0]
        return [
            self._jump(flag, True, 1, len(body) + 2, equation.inputs),
            *body,
            self._jump(flag, True, -len(body), 1, equation.inputs),
        ]

    def _pass_on(self, body: list[Task], results: Sequence[Atom], carries: Sequence[Atom]) -> list[Task]:
        """Make a step's results the next carries: in the same buffers where that is safe, else by these copies."""
        uses: dict[Atom, list[int]] = {}
        for position, task in enumerate(body):
            for atom in task.buffers:
                uses.setdefault(self.owner(atom), []).append(position)
        sources = [self.owner(atom) for atom in results]
        is_straight = all(task.jumps == (1, None) for task in body)
        saves, moves = [], []
        for source, carry in zip(sources, carries, strict=True):
            if source is carry:
                continue
            if source in carries:  # another carry's buffer, which is about to be overwritten
                saves.append((source, source := Var(source.type)))
            elif carry not in sources and source in uses:
                born, last = uses[source][0], uses.get(carry, [-1])[-1]
                # Scalar code reads all that it needs before it writes.
                if last < born or (is_straight and last == born and body[born].is_scalar):
                    self._shares[source] = carry
                    continue
            moves.append((source, carry))
        return self._copies(saves) + self._copies(moves)

    def _copies(self, pairs: Sequence[tuple[Atom, Atom]]) -> list[Task]:
        """As raw words, which serves every dtype. All tiny copies share one kernel."""
        kernels = [Kernel(Graph(()), [])]
        for source, target in pairs:
            word = np.dtype(f"u{min(source.type.dtype.itemsize, 8)}")
            count = source.type.nbytes // word.itemsize
            if count > TINY:
                kernels.append(Kernel(Graph((count,)), []))
            kernel, entries = (
                (kernels[-1], [Affine.of(0)])
                if count > TINY
                else (kernels[0], list(map(Affine, range(count))))
            )
            kernel.stores += [
                Store(target, at, kernel.graph.add(Node("load", word, (), source, at))) for at in entries
            ]
        return [
            task for kernel in kernels if kernel.stores for task in kernel_tasks(kernel, self._vector_bytes)
        ]
