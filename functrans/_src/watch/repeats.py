"""Python that runs once for many steps or examples, which is right only if each run would do the same."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from functrans._src.ir import Atom, Literal, Program
from functrans._src.watch.checks import is_same
from functrans._src.watch.observer import Observer, draw_error, postponing, unobserved
from functrans.errors import FunctransValueError

T = TypeVar("T")


def once_for_many(
    name: str,
    repeater: str,
    roots: Iterable[object],
    run: Callable[[], T],
    agree: Callable[[T, T], bool],
    *,
    may_draw: bool = False,
) -> T:
    """`run()`, unless it draws at random or advances what it reads. In doubt, a second run must `agree`."""
    results: list[T] = []

    def observe() -> tuple[Observer, str, str]:
        observer = Observer(roots, brief=True)
        results.append(observer.run(run))
        return observer, *unobserved(lambda: (observer.drawn(), observer.reach.changed()))

    while True:
        observer, drawn, changed = postponing(observe, is_repeat=bool(results))
        if may_draw and drawn and not (changed or observer.advanced):
            return results[-1]
        is_last = len(results) == 2  # the first run may have filled a cache, or set a seed
        if drawn and (is_last or not observer.may_reseed):
            raise draw_error(name, drawn, repeater)
        if observer.advanced or (changed and is_last):
            raise _state_error(
                name, f"changes `{observer.advanced or changed}`, which it also reads", repeater
            )
        doubt = observer.outside or observer.reach.unwatchable or changed or drawn
        if is_last and not agree(*results):
            if observer.took_entropy:
                raise draw_error(name, "a generator without a seed", repeater)
            raise _state_error(
                name, f"gives another result each time{doubt and f', through {doubt}'}", repeater
            )
        if is_last or not (doubt or observer.took_entropy):
            return results[-1]


def _state_error(name: str, problem: str, repeater: str) -> FunctransValueError:
    return FunctransValueError(
        f"`{name}` {problem}, but its Python runs once for {repeater}.\n"
        "Pass such state in as an argument or in the carry, and return its new value; or use a Python loop."
    )


def same_programs(a: Program, b: Program) -> bool:
    """Whether two traces have the same operations on the same constants."""

    def outline(program: Program) -> list[object]:
        atoms: list[Atom] = [*program.outputs, *[x for e in program.equations for x in e.inputs]]
        return [[e.primitive for e in program.equations], [x.value for x in atoms if isinstance(x, Literal)]]

    return is_same(outline(a), outline(b))
