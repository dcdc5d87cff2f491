"""Putting hooks into a syntax tree. The operations themselves stay where they were, and so do their lines."""

import ast
from typing import TypeVar

# A constant that stands for the hooks until the code is compiled.
HOOKS = "<functrans hooks>"

Node = TypeVar("Node", bound=ast.AST)

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.USub: "neg",
}


def hook(name: str, at: ast.AST, *args: ast.expr | str | bool | int) -> ast.Call:
    operands = [arg if isinstance(arg, ast.expr) else ast.Constant(arg) for arg in args]
    return ast.copy_location(ast.Call(ast.Attribute(ast.Constant(HOOKS), name, ast.Load()), operands, []), at)


class WithHooks(ast.NodeTransformer):
    def generic_visit(self, node: Node) -> Node:
        """Annotations and patterns are left alone."""
        kept = {
            name: getattr(node, name) for name in ("annotation", "returns", "pattern") if hasattr(node, name)
        }
        vars(node).update(dict.fromkeys(kept))
        super().generic_visit(node)
        vars(node).update(kept)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if isinstance(node.func, ast.Attribute) and getattr(node.func.value, "value", None) == HOOKS:
            node.args = list(map(self.visit, node.args))
            return node
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id in ("getattr", "hasattr", "isinstance"):
            asked = hook("asked", node, ast.Name(node.func.id, ast.Load()), *node.args)
            node.args = [ast.Starred(asked, ast.Load())]
        node.func = hook("call", node.func, node.func)
        return hook("fresh", node, node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        node.value = hook("owner", node.value, node.value, node.attr, not isinstance(node.ctx, ast.Load))
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        node.value = hook("container", node.value, node.value, not isinstance(node.ctx, ast.Load))
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        name = _OPERATORS.get(type(self.generic_visit(node).op))
        return hook("operate", node, name, node.left, node.right) if name else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        name = _OPERATORS.get(type(self.generic_visit(node).op))
        return (
            hook("operate", node, name, node.operand)
            if name and type(node.operand) is not ast.Constant
            else node
        )

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        name = _OPERATORS.get(type(self.generic_visit(node).op))
        if name is None or not isinstance(node.target, ast.Name):
            return node
        old = ast.copy_location(ast.Name(node.target.id, ast.Load()), node.target)
        return ast.copy_location(
            ast.Assign([node.target], hook("operate", node, f"i{name}", old, node.value)), node
        )

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> list[ast.stmt]:
        return [node, ast.copy_location(ast.Expr(hook("rebinds", node)), node)]

    visit_Nonlocal = visit_Global
