"""Turning a compiled Program's plain outputs into the function's result, at the cost of writing it out."""

from collections.abc import Callable, Sequence
from typing import Any

from functrans._src.ir import ArrayType
from functrans._src.transforms.boundary.staged import Outputs
from functrans._src.tree.kinds import KINDS
from functrans._src.usercode import define


def result_builder(outputs: Outputs, types: Sequence[ArrayType]) -> Callable[[Sequence[Any]], Any]:
    """`outputs.build` for plain arrays that are not written to, as straight-line code."""
    namespace: dict[str, Any] = {}

    def constant(value: Any) -> str:
        namespace[name := f"c{len(namespace)}"] = value
        return name

    computed = (f"values[{i}]" if t.shape else f"values[{i}][()]" for i, t in enumerate(types))
    pairs = zip(outputs.constants, outputs.computed, strict=True)
    leaves = [next(computed) if flag else constant(leaf) for leaf, flag in pairs]
    lines: list[str] = []
    built: list[str] = []
    for node in reversed(outputs.structure.nodes):
        if node is None:
            built.append(leaves.pop())
            continue
        cls, static, count = node
        children = [built.pop() for _ in range(count)]
        items = "".join(f"{child}, " for child in children)
        if cls is dict:
            text = f"{{{', '.join(f'{constant(k)}: {child}' for k, child in zip(static, children, strict=True))}}}"
        elif cls in (tuple, list):
            text = f"({items})" if cls is tuple else f"[{items}]"
        else:
            text = f"{constant(KINDS[cls])}.build({constant(static)}, [{items}])"
        built.append(f"t{len(lines)}")
        lines.append(f"{built[-1]} = {text}")
    source = "\n    ".join(["def build(values):", *lines, f"return {built[0]}"])
    return define("build", source, namespace)
