"""From a plan to a target's tasks, where a loop's carries and a branch's results share buffers."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar

from functrans._src.backends.fuser.fusion import ExternalCall, FusionPlan
from functrans._src.backends.fuser.kernel import Kernel
from functrans._src.backends.fuser.lu import KnownFactors
from functrans._src.backends.fuser.target import Strategy
from functrans._src.control import while_p
from functrans._src.ir import Atom, Var


class UsesBuffers(Protocol):
    @property
    def buffers(self) -> Sequence[Atom]: ...


T = TypeVar("T", bound=UsesBuffers)


class Layout(abc.ABC, Generic[T]):
    """A target says what its tasks are for each kind of step."""

    def __init__(self) -> None:
        self._shares: dict[Atom, Atom] = {}

    @abc.abstractmethod
    def kernel(self, kernel: Kernel) -> list[T]: ...

    @abc.abstractmethod
    def call(self, step: ExternalCall, known: KnownFactors) -> list[T]:
        """Those for a library or for NumPy."""

    @abc.abstractmethod
    def loop(self, step: ExternalCall, body: list[T], held: list[Atom]) -> list[T]:
        """The body runs while the step's first result is true. The `held` buffers are alive throughout."""

    @abc.abstractmethod
    def branches(self, step: ExternalCall, bodies: list[list[T]]) -> list[T]: ...

    @abc.abstractmethod
    def copies(self, pairs: Sequence[tuple[Atom, Atom]]) -> list[T]:
        """Of whole buffers, each from its source to its target."""

    @abc.abstractmethod
    def reads_first(self, body: list[T], position: int) -> bool:
        """Whether that task always runs, and reads all that it needs before it writes."""

    def owner(self, atom: Atom) -> Atom:
        """The one among the variables that share a buffer that stands for it."""
        chain = []
        while atom in self._shares:
            chain.append(atom)
            atom = self._shares[atom]
        self._shares.update(dict.fromkeys(chain, atom))
        return atom

    def tasks(self, plan: FusionPlan) -> list[T]:
        self._shares.update(plan.aliases)
        tasks: list[T] = []
        known: KnownFactors = {}
        for step in plan.steps:
            if isinstance(step, Kernel):
                tasks += self.kernel(step)
            elif step.strategy is not Strategy.CONTROL:
                tasks += self.call(step, known)
            elif step.equations[0].primitive is while_p:
                tasks += self._loop(step)
            else:
                tasks += self.branches(step, [self._body(body, step) for body in step.bodies])
        return tasks

    def _loop(self, step: ExternalCall) -> list[T]:
        (plan,) = step.bodies
        before = self.tasks(dataclasses.replace(plan, steps=plan.steps[: plan.steady]))
        body = self._body(dataclasses.replace(plan, steps=plan.steps[plan.steady :], aliases={}), step)
        held = [*step.equations[0].inputs, *[v for once in plan.steps[: plan.steady] for v in once.writes]]
        return before + self.loop(step, body, held)

    def _body(self, plan: FusionPlan, step: ExternalCall) -> list[T]:
        """The tasks of a body, which leave its results in the buffers of the step's."""
        tasks = self.tasks(plan)
        return tasks + self._pass_on(tasks, plan.outputs, [self.owner(y) for y in step.writes])

    def _pass_on(self, body: list[T], results: Sequence[Atom], carries: Sequence[Atom]) -> list[T]:
        """Make a step's results the next carries: in the same buffers where that is safe, else by these copies."""
        uses: dict[Atom, list[int]] = {}
        for position, task in enumerate(body):
            for atom in task.buffers:
                uses.setdefault(self.owner(atom), []).append(position)
        sources = [self.owner(atom) for atom in results]
        saves, moves = [], []
        for source, carry in zip(sources, carries, strict=True):
            if source is carry:
                continue
            if source in carries:  # another carry's buffer, which is about to be overwritten
                saves.append((source, source := Var(source.type)))
            elif carry not in sources and source in uses:
                born, last = uses[source][0], uses.get(carry, [-1])[-1]
                if last < born or (last == born and self.reads_first(body, born)):
                    self._shares[source] = carry
                    continue
            moves.append((source, carry))
        return self.copies(saves) + self.copies(moves)
