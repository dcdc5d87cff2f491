"""From loaded code to the same code with hooks, by way of its source, if that still is what was loaded."""

import __future__

import ast
import copy
import functools
import linecache
import operator
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType

from functrans._src.core import BoundedCache
from functrans._src.recompiling.syntax import HOOKS
from functrans._src.usercode import Origin

_FUTURES = functools.reduce(
    operator.or_, [getattr(__future__, name).compiler_flag for name in __future__.all_feature_names[1:]]
)
# By the id of the loaded code, which is kept alive beside the result, and by the hooks.
_DONE: BoundedCache[tuple[int, object], tuple[CodeType, CodeType | None]] = BoundedCache(4096)


def _nested(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from _nested(inner)


def _compiled(statements: list[ast.stmt], file: str, flags: int) -> CodeType:
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    code: CodeType = compile(ast.Module(statements, []), file, "exec", flags, dont_inherit=True)
    return code


@functools.lru_cache(maxsize=16)
def _parsed(text: str, file: str, flags: int) -> tuple[list[ast.stmt], CodeType]:
    statements = ast.parse(text).body
    return statements, _compiled(statements, file, flags)


def _place(code: CodeType) -> tuple[str, int]:
    return code.co_qualname, code.co_firstlineno


def _linked(new: CodeType, old: CodeType, hooks: object) -> CodeType:
    """`new` and all in it, each with the hooks and with its original. Code that we added has that of its parent."""
    originals = defaultdict(list)
    for inner in old.co_consts:
        if isinstance(inner, CodeType):
            originals[_place(inner)].append(inner)

    def linked(item: object) -> object:
        if isinstance(item, CodeType):
            return _linked(item, (originals[_place(item)] or [old]).pop(0), hooks)
        return hooks if type(item) is str and item == HOOKS else item

    return new.replace(co_consts=(*map(linked, new.co_consts), Origin(old)))


def _recompile(f: FunctionType, hooks: object, rewrite: Callable[[ast.stmt], ast.stmt]) -> CodeType | None:
    code = f.__code__
    file, flags, line = code.co_filename, code.co_flags & _FUTURES, code.co_firstlineno
    statements, whole = _parsed("".join(linecache.getlines(file, f.__globals__)), file, flags)
    for statement in statements:
        first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
        if not first <= line <= (statement.end_lineno or first):
            continue
        # A notebook compiles each statement alone, and that can give other bytecode.
        for module in (_compiled([statement], file, flags), whole):
            alike = [x for x in _nested(module) if _place(x) == _place(code)]
            own = [x for x in alike if module is not whole or len(alike) == 1 or _is_within(x, statement)]
            if code in own:
                new = _compiled([ast.fix_missing_locations(rewrite(copy.deepcopy(statement)))], file, flags)
                found = [x for x in _nested(new) if _place(x) == _place(code)]
                if len(found) == len(own) and found[own.index(code)].co_freevars == code.co_freevars:
                    return _linked(found[own.index(code)], code, hooks)
    return None


def _is_within(code: CodeType, statement: ast.stmt) -> bool:
    """For lambdas in statements that share a line."""
    start, end = (statement.lineno, statement.col_offset), (statement.end_lineno, statement.end_col_offset)
    return any(column and start <= (line, column) < end for line, _, column, _ in code.co_positions())


def recompiled(f: FunctionType, hooks: object, rewrite: Callable[[ast.stmt], ast.stmt]) -> CodeType | None:
    """The function's code with these hooks, or None if its source is missing or has changed."""
    key = id(f.__code__), hooks
    if key not in _DONE:
        try:
            with warnings.catch_warnings(action="ignore"):  # they were given when it was loaded
                code = _recompile(f, hooks, rewrite)
        except (SyntaxError, ValueError, RecursionError):
            code = None
        return _DONE.remember(key, (f.__code__, code))[1]
    return _DONE[key][1]
