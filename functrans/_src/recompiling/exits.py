"""Rewriting a loop that ends on a condition, so that its steps after the first can be handed to `while_loop`.

The body is cut at each `if ...: break` or `return` at its top level. Each piece becomes a function from the
variables that the loop assigns to their new values, and to whether it leaves there.
"""

import ast
import copy
import itertools
from collections.abc import Iterator, Sequence

from functrans._src.recompiling.syntax import WithHooks, hook

_LEAVING = (ast.Break, ast.Return, ast.Raise)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.GeneratorExp)
_UNFIT = (
    *(
        ast.Break,
        ast.Continue,
        ast.Return,
        ast.Yield,
        ast.YieldFrom,
        ast.Await,
        ast.Delete,
        ast.Try,
        ast.With,
    ),
    *(ast.Global, ast.Nonlocal, ast.Import, ast.ImportFrom, ast.NamedExpr, ast.FunctionDef, ast.ClassDef),
)


def _walk(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    return itertools.chain.from_iterable(map(ast.walk, nodes))


def _is_exit(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and not node.orelse and isinstance(node.body[-1], _LEAVING)


def _lambda(body: ast.expr) -> ast.expr:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), body)


def _condition(node: ast.expr) -> ast.expr:
    """Without `and`, `or` and `not`, which would ask for a plain value."""
    if isinstance(node, ast.BoolOp):
        return hook(
            "either", node, isinstance(node.op, ast.Or), *[_lambda(_condition(x)) for x in node.values]
        )
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return hook("negated", node, _condition(node.operand))
    return node


def _assigned(nodes: Sequence[ast.AST], local: set[str]) -> list[str]:
    """The variables that get a new value, and the local ones whose entries do."""
    inner = {
        id(x) for node in _walk(nodes) if isinstance(node, ast.comprehension) for x in ast.walk(node.target)
    }
    names = []
    for node in _walk(nodes):
        if isinstance(getattr(node, "ctx", None), ast.Store) and id(node) not in inner:
            target = node.value if isinstance(node, ast.Subscript) else node
            names += (
                [target.id] if isinstance(target, ast.Name) and (target is node or target.id in local) else []
            )
    return list(dict.fromkeys(names))


class WithExits(ast.NodeTransformer):
    def __init__(self) -> None:
        self._local: set[str] = set()
        self._shared: set[str] | None = None  # the names that another scope can see; None outside a function
        self._count = itertools.count()

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer, inside = (self._local, self._shared), list(_walk(node.body))
        scopes = [x for x in inside if isinstance(x, _SCOPES)]
        self._local = {
            *_assigned(node.body, set()),
            *[x.arg for x in ast.walk(node.args) if isinstance(x, ast.arg)],
        }
        self._shared = {x.id for x in _walk(scopes) if isinstance(x, ast.Name)}
        self._shared.update(
            name for x in inside if isinstance(x, ast.Global | ast.Nonlocal) for name in x.names
        )
        self.generic_visit(node)
        self._local, self._shared = outer
        return node

    def visit_While(self, node: ast.While | ast.For) -> ast.AST:
        first = copy.deepcopy(node)
        self.generic_visit(node)
        if isinstance(first, ast.While):  # its test is one more exit
            leaves = ast.copy_location(ast.UnaryOp(ast.Not(), first.test), first.test)
            first.body.insert(0, ast.copy_location(ast.If(leaves, [*first.orelse, ast.Break()], []), first))
        elif not isinstance(first.target, ast.Name) or first.target.id in _assigned(first.body, set()):
            return node
        exits = [x for x in first.body if isinstance(x, ast.If) and _is_exit(x)]
        steps = [*[x for x in first.body if x not in exits], *[x.test for x in exits]]
        names = _assigned([first.target, *steps] if isinstance(first, ast.For) else steps, self._local)
        is_unfit = any(isinstance(x, _UNFIT) for x in _walk(steps)) or any(
            isinstance(x, ast.Break | ast.Continue) for x in _walk(first.orelse)
        )
        if not exits or not names or is_unfit or self._shared is None or self._shared.intersection(names):
            return node
        prefix = f"loop {next(self._count)}"  # no variable of the user's has such a name
        if isinstance(node, ast.For):
            node.iter = ast.NamedExpr(ast.Name(f"{prefix} range", ast.Store()), node.iter)
        node.body.append(self._rest(first, exits, names, prefix))
        return ast.fix_missing_locations(node)

    visit_For = visit_While

    def _rest(
        self, loop: ast.While | ast.For, exits: list[ast.If], names: list[str], prefix: str
    ) -> ast.stmt:
        def state(context: ast.expr_context) -> ast.expr:
            return ast.Tuple([ast.Name(name, context) for name in names], context)

        pieces: list[ast.stmt] = []
        pending: list[ast.stmt] = []
        for statement in [*loop.body, None]:
            if statement is not None and statement not in exits:
                pending.append(statement)
                continue
            piece = ast.parse(f"def piece({', '.join(names)}): pass").body[0]
            assert isinstance(piece, ast.FunctionDef)
            leaves = _condition(statement.test) if isinstance(statement, ast.If) else ast.Constant(False)
            piece.name = f"{prefix} piece {len(pieces)}"
            piece.body = [*pending, ast.Return(ast.Tuple([state(ast.Load()), leaves], ast.Load()))]
            pieces.append(ast.copy_location(piece, loop))
            pending = []
        functions = ast.Tuple(
            [ast.Name(f"{prefix} piece {i}", ast.Load()) for i in range(len(pieces))], ast.Load()
        )
        steps = ast.Name(f"{prefix} range", ast.Load()) if isinstance(loop, ast.For) else ast.Constant(None)
        targets = ast.Tuple([ast.Name(f"{prefix} exit", ast.Store()), state(ast.Store())], ast.Store())
        body = [*pieces, ast.Assign([targets], hook("finish", loop, functions, state(ast.Load()), steps))]
        for number, leaving in enumerate(exits, 1):
            is_taken = ast.Compare(ast.Name(f"{prefix} exit", ast.Load()), [ast.Eq()], [ast.Constant(number)])
            body.append(ast.If(is_taken, leaving.body, []))
        body += [*(loop.orelse if isinstance(loop, ast.For) else []), ast.Break()]
        lines = [line for x in exits for line in range(x.test.lineno, (x.test.end_lineno or 0) + 1)]
        return ast.copy_location(ast.If(hook("rolls", loop, steps, loop.lineno, *lines), body, []), loop)


def with_exits(statement: ast.stmt) -> ast.stmt:
    rewritten: ast.stmt = WithHooks().visit(ast.fix_missing_locations(WithExits().visit(statement)))
    return rewritten
