"""Random programs from three numbers to three, as Python source.

The state is two vectors `a` and `b`, a matrix `m`, a scalar `s` and an index `k`. A body takes some of them as
its arguments, which it may change, and reads the others from its closure.
"""

import random
from typing import NamedTuple

STATE = ("a", "b", "m", "s", "k")


class Scope(NamedTuple):
    own: tuple  # the variables that may be changed
    indices: tuple = ("k",)  # integers from 0 to 2
    vectors: tuple = ("a", "b")
    depth: int = 0
    has_values: bool = True  # whether Python may branch here


class Writer:
    def __init__(self, rng: random.Random, may_branch: bool):
        self.rng, self.may_branch = rng, may_branch
        self.bodies_left = rng.choice([1, 1, 2, 2, 3])
        self.count = 0

    def fill(self, scope, templates, depth=1):
        """One of the templates, with each field replaced by a random expression of that kind."""
        writer = self

        class Fields(dict):
            def __missing__(self, kind):
                return getattr(writer, kind)(scope, depth)

        return self.rng.choice(templates).format_map(Fields())

    def number(self, scope, depth):
        return f"{self.rng.uniform(0.2, 0.9):.2f}"

    def index(self, scope, depth):
        return self.rng.choice([*scope.indices, *scope.indices, "0", "1", "-1"])

    def scalar(self, scope, depth):
        leaves = ["s", "a[{index}]", "b[{index}]", "m[{index}, {index}]", "x[{index}]"]
        compound = ["np.mean({vector})", "np.sin({scalar} + {index})", "np.tanh({scalar} * {scalar})"]
        return self.fill(scope, leaves + compound if depth else leaves, depth - 1)

    def vector(self, scope, depth):
        leaves = [*scope.vectors, *scope.vectors, "m[{index}]", "a[::-1]"]
        compound = [
            "np.sin({vector})",
            "np.tanh({vector} * {vector})",
            "({vector} * {number} + {scalar} / 2)",
            "({vector} * C[1])",
            "(np.cos(m[:, 0]) @ m / 3)",
            "np.where(C[0] > 0, {vector}, {scalar})",
            "np.roll({vector}, 1)",
            "by_jvp({vector}, {scalar})",
            "by_vjp({vector}, {scalar})",
            "by_gradient({vector}, {scalar})",
        ]
        return self.fill(scope, compound if depth and self.rng.random() < 0.7 else leaves, max(depth - 1, 0))

    def test(self, scope, depth):
        return self.fill(scope, ["{scalar} > 0.11", "{scalar} < {number}", "k == 1"], 0)

    def assignment(self, scope):
        name = self.rng.choice(scope.own)
        if name == "k":
            templates = ["k = (k + 1) % 3", "k = (k + ({test})) % 3"]
        elif name == "s":
            templates = ["s = {scalar}", "s = s / 2 + {scalar}", "s = np.float64({number})"]
        elif name == "m":
            templates = [
                "m[{index}] = {vector}",
                "m[{index}, {index}] += {scalar}",
                "m.T[1] *= np.cos({scalar})",
                "m.reshape(-1)[1:4] = np.sin(x)",
                "m[[2, 0], 1] = {scalar}",
                "m[1:] -= m[:-1] / 2",
                "m = np.sin(m + {vector})",
            ]
        else:
            templates = [
                "@ = np.sin({vector})",
                "@ += {vector} / 2",
                "@ *= np.cos({scalar})",
                "@[{index}] = {scalar}",
                "@[{index}] += {scalar}",
                "@[1:] = @[:-1]",
                "@[::2] = {vector}[::2]",
                "@[C[2] > 0] = {number}",
                "np.add.at(@, [0, 2, 0], x / 2)",
                "np.tanh({vector}, out=@)",
                "@ = np.zeros_like(@)",
                "@ = @[::-1]",
                *["@ = m[{index}]"] * ("m" in scope.own),
                *["a, b = b, a", "a = b"] * ({"a", "b"} <= set(scope.own)),
            ]
            templates = [template.replace("@", name) for template in templates]
        return [self.fill(scope, templates)]

    def block(self, scope, length):
        lines = []
        for _ in range(length):
            if self.bodies_left and self.rng.random() < (0.3 if scope.depth else 0.5):
                self.bodies_left -= 1
                kinds = [self.cond, self.switch, self.scan, self.scan, self.fori, self.loop, self.recompute]
                lines += self.rng.choice(kinds)(scope, self.carried(scope))
            elif self.rng.random() < 0.15:
                lines += self.python(scope)
            else:
                lines += self.assignment(scope)
        return lines

    def python(self, scope):
        def suite():
            return indented(self.assignment(scope))

        if not (scope.has_values and self.may_branch):
            return ["for _ in range(2):", *suite()]
        test = self.test(scope, 0)
        if self.rng.random() < 0.7:
            return [f"if {test}:", *suite(), "else:", *suite()]
        return ["n = 0", f"while n < 2 and {test}:", *suite(), "    n += 1"]

    def carried(self, scope):
        return tuple(self.rng.sample(scope.own, self.rng.randint(1, min(3, len(scope.own)))))

    def define(self, scope, own, parameters, first, returned, **changes):
        """The name of a new function, and its lines. `returned` is a template."""
        self.count += 1
        name = f"body{self.count}"
        inner = scope._replace(**{"own": own, "depth": scope.depth + 1, "has_values": False} | changes)
        lines = [
            *first,
            *self.block(inner, self.rng.choice([0, 1, 1, 1, 2, 2])),
            "return " + self.fill(inner, [returned]),
        ]
        return name, [f"def {name}({parameters}):", *indented(lines)]

    def branches(self, scope, own, count):
        names, parts = zip(
            *[self.define(scope, own, listed(own), [], listed(own)) for _ in range(count)], strict=True
        )
        return ", ".join(names), [line for part in parts for line in part]

    def cond(self, scope, own):
        names, lines = self.branches(scope, own, 2)
        return [*lines, f"{listed(own)} = ft.cond({self.test(scope, 0)}, {names}, {copies(own)})"]

    def switch(self, scope, own):
        names, lines = self.branches(scope, own, self.rng.randint(1, 3))
        return [*lines, f"{listed(own)} = ft.switch({self.index(scope, 0)}, [{names}], {copies(own)})"]

    def recompute(self, scope, own):
        name, lines = self.define(scope, own, listed(own), [], listed(own), has_values=scope.has_values)
        return [*lines, f"{listed(own)} = ft.recompute_grad({name})({copies(own)})"]

    def scan(self, scope, own):
        row, i, state = f"row{scope.depth}", f"i{scope.depth}", listed(own)
        name, lines = self.define(
            scope,
            own,
            "carry, item",
            [f"({state}), ({row}, {i}) = carry, item"],
            f"({state}), {{vector}}",
            indices=(*scope.indices, i),
            vectors=(*scope.vectors, row),
        )
        length = self.rng.choice([1, 2, 3, 3])
        options = f"reverse={self.rng.random() < 0.3}, recompute={self.rng.random() < 0.3}"
        lines += [
            f"({state}), ys = ft.scan({name}, ({state}), (m[:{length}], np.arange({length})), {options})"
        ]
        uses = {"a": "a = a / 2 + ys[-1]", "b": "b += ys[0] / 2", "s": "s = s + np.mean(ys)"}
        return lines + [
            use for target, use in uses.items() if target in scope.own and self.rng.random() < 0.5
        ]

    def fori(self, scope, own):
        i, state = f"i{scope.depth}", listed(own)
        name, lines = self.define(
            scope, own, f"{i}, carry", [f"{state} = carry"], state, indices=(*scope.indices, i)
        )
        bounds = self.rng.choice(["0, 3", "1, 3", "2, 2", "k, 3", "0, k + 1", "1, k"])
        return [*lines, f"{state} = ft.fori_loop({bounds}, {name}, ({state}))"]

    def loop(self, scope, own):
        i, state = f"i{scope.depth}", listed(own)
        first = [f"{i}, {state} = carry"]
        name, lines = self.define(
            scope, own, "carry", first, f"{i} + 1, {state}", indices=(*scope.indices, i)
        )
        test = f"return ({i} < 3) & (({i} < {self.rng.randint(0, 2)}) | ({self.test(scope, 0)}))"
        lines += [f"def {name}_test(carry):", *indented([*first, test])]
        return [*lines, f"_, {state} = ft.while_loop({name}_test, {name}, (0, {state}))"]


def copies(names):
    """A write that a function does not return would reach the originals."""
    return listed([f"{name}.copy()" if name in "abm" else name for name in names])


def listed(names):
    return ", ".join(names) + ","


def indented(lines):
    return [f"    {line}" for line in lines]


def random_program(rng: random.Random, may_branch: bool) -> str:
    """The source of `f(x)`, which uses `np`, `ft`, a constant `C` of three rows, and the custom functions."""
    writer = Writer(rng, may_branch)
    lines = [
        "a, b, m = np.sin(x @ C), x[0] * C[1] + x[1], x[:, None] * C",
        "s, k = x[2], (x[0] > 0) * 1 + (x[1] > 0) * 1",
        *writer.block(Scope(STATE), rng.randint(2, 4)),
        "return np.sin(C @ (a + b * s) / len(a)) + np.mean(m * a, axis=1) + k",
    ]
    return "\n".join(["def f(x):", *indented(lines)])
