"""Random programs on arrays in any layout and on tables, against plain Python: the same values, or a refusal."""

import random

import numpy as np
import pandas as pd
import pytest

import functrans as ft
from tests.laws import assert_close, normal, seeds

LAYOUTS = [np.array, np.asfortranarray, lambda a: np.repeat(a, 2, 1)[:, ::2], lambda a: a[::-1].copy()[::-1]]
ARRAYS = """
    @.T | @ * 2 | @ + @ | -@ | np.sin(@) | @ * c | @ * c.T | @.copy() | np.copy(@) | @.astype(float)
    np.zeros_like(@) + 1 | np.fft.fft(@, axis=0).real | np.pad(@, 1)[1:-1, 1:-1] * 1 | np.linalg.solve(c, @)
    @[::-1] | @[:, [2, 0, 1]] | @[[2, 0, 1]] | @ @@ @ | np.cumsum(@, 0) | np.where(c > 0, @, 0) | np.roll(@, 1, 0)
    np.sort(@, 0) | np.clip(@, -1, 1) | np.multiply(@, 2, order='F') | np.einsum('ij->ji', @ * 1) | np.tril(@)
    np.concatenate([@[:1], @[1:]]) | np.stack(list(@), 1) | np.take(@, [1, 2, 0], 1) | np.outer(@[0], @[1]) | @ ** 2
    (@[:, :, None] * @).sum(1) | @.reshape(3, 3, order='F') | np.linalg.inv(@ + 9 * np.eye(3))
"""
USES = [
    "r = r + @.ravel('K')",
    "r = r + @.flatten('A')",
    "@.reshape(-1)[1:3] = 0",
    "@.ravel()[2] += 1",
    "v = @.reshape(-1); @[0] = 5; r = r + v",
    "v = @.ravel(); v *= 2; r = r + v",
]
TABLES = """
    @ * s | s - @ | @ + other | np.exp(-abs(@)) | @ / (1 + @ ** 2) | @ - @.mean() | @ * @.var() | @ + np.std(@)
    @ - np.max(@)
    @ * np.sum(@) | np.cumsum(@) | np.where(@ > 0, @, s) | @ + @[::-1] | np.clip(@, -1, 1) | (table * @).sum(axis=1)
    @ + (@ @@ s) | np.maximum(@, s) | @ * @[@ > -9].sum() | (@ * table).mean() | @ + np.dot(@, @) | @ * np.median(@)
"""


def expression(rng, forms, names):
    form = rng.choice([form.strip() for line in forms.strip().splitlines() for form in line.split("|")])
    return filled(rng, form, names)


def filled(rng, form, names):
    parts = form.replace("@@", "\0").split("@")
    return "".join(part + rng.choice(names) for part in parts[:-1]).replace("\0", "@") + parts[-1].replace(
        "\0", "@"
    )


def compare(lines, space, make):
    """Whether any transform accepted it."""
    print(source := "\n    ".join(["def f(x):", *lines]))
    exec(source, space)
    f, accepted = space["f"], False
    want = np.asarray(f(make()))
    for transformed in ft.jit(f, backend="numpy"), ft.recompute_grad(f), lambda x: ft.vjp(f, x)[0]:
        try:
            got = transformed(make())
        except ft.FunctransError:
            continue
        np.testing.assert_allclose(np.asarray(got), want, 1e-9, 1e-12)
        accepted = True
    return accepted


def on_layouts(seed):
    rng, names, lines = random.Random(seed), ["x"], ["r = 0"]
    for i in range(rng.randint(1, 3)):
        lines.append(f"a{i} = {expression(rng, ARRAYS, names)}")
        names.append(f"a{i}")
    lines += [rng.choice(USES).replace("@", names[-1]), f"return r + ({' + '.join(names)}).flatten()"]
    layout = rng.choice(LAYOUTS)
    return compare(lines, {"np": np, "c": normal(3, 3, seed=1)}, lambda: layout(normal(3, 3)))


def on_tables(seed):
    rng, names = random.Random(seed), ["a"]
    s = pd.Series([0.5, rng.choice([2.0, np.nan]), -1.0], list("pqr"))
    space = {
        "np": np,
        "s": s,
        "other": rng.choice([s, s[::-1]]),
        "table": pd.DataFrame(normal(3, 3), s.index, s.index),
    }
    lines = ["a = x * s"]
    for i in range(rng.randint(1, 3)):
        lines.append(f"a{i} = {expression(rng, TABLES, names).replace('np.where(', 's * np.where(')}")
        names.append(f"a{i}")
    return compare([*lines, f"return {names[-1]}"], space, lambda: normal(3))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("program", "count", "share"), [(on_layouts, 600, 0.3), (on_tables, 120, 0.7)])
def test_values_are_those_of_plain_python(program, count, share):
    assert sum(map(program, range(count))) > share * count


@pytest.mark.parametrize("seed", seeds(30))
def test_a_compiled_function_follows_random_changes_to_what_it_captures(seed):
    rng = random.Random(seed)
    state = {"array": np.ones((rng.choice([2, 3000]), 3)), "nested": [{"w": 1.0}, [2.0]], "flag": True}
    changes = [
        lambda: state["array"].__setitem__((-1, rng.randrange(3)), rng.random()),
        lambda: state.update(array=np.asfortranarray(state["array"] + 1)),
        lambda: state["nested"][0].update(w=rng.random()),
        lambda: state["nested"][1].append(rng.random()),
        lambda: state.update(flag=not state["flag"]),
        lambda: None,
    ]

    def f(x):
        scale = state["nested"][0]["w"] if state["flag"] else sum(state["nested"][1])
        return ft.fori_loop(0, 2, lambda i, c: c + scale * np.sum(state["array"] @ x), 0.0)

    compiled = ft.jit(f, backend="numpy")
    for _ in range(8):
        rng.choice(changes)()
        assert_close(compiled(normal(3)), f(normal(3)))
