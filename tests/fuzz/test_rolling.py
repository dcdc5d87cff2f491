"""Seeded Python loops that are almost regular. Under `jit` they are rolled, and without it they are not."""

import numpy as np
import pytest

import functrans as ft
from functrans._src.control import scan_p
from functrans._src.ir import all_equations
from functrans._src.transforms.jit.jitted import program_of
from tests.laws import BACKENDS, assert_close, normal, seeds

N = 24
# `s` and `r` are numbers, `u` and `v` vectors, `m` a matrix, `z` complex, `t` the step, and `k` below N.
STATEMENTS = [
    "s = np.sin(s * x[k]) + 0.1 * r",
    "s, r = r, 0.5 * s + 0.3 * np.cos(r)",
    "r = 0.9 * r + table[t % 7] * s * 0.1",
    "r = np.tanh(r + 0.01 * t)",
    "u[k] = 0.5 * u[k - 1] + np.tanh(s)",
    "u[k] += 0.1 * v[N - 1 - k] * r",
    "u[1:-1] += 0.1 * (u[2:] + u[:-2] - 2 * u[1:-1])",
    "u[:k] = 0.9 * u[:k][::-1] + 0.1 * x[N - k :]",
    "u[k:] *= np.cos(v[: N - k])",
    "s = np.tanh(u[: k + 1] @ v[k::-1])",
    "r = np.sin(np.max(v[k:] + x[k:]) + np.mean(u[: k + 1]))",
    "u, v = v, np.tanh(u + 0.1 * x)",
    "v = np.tanh(v + rows[t % 5] * s)",
    "v = np.roll(v, 1) * 0.9 + 0.1 * np.sin(u)",
    "v = np.where(v > 0.1, v * 0.9, np.cos(v))",
    "m[k % 4] = np.tanh(m[(k + 1) % 4] + u[:4])",
    "m[:, k % 4] -= 0.1 * np.tanh(m @ v[:4])",
    "m[k % 4 :, k % 4 :] *= 0.9 + 0.1 * np.cos(s)",
    "s = np.tanh(np.linalg.solve(np.eye(3) * 4 + np.tanh(m[:3, :3]), u[:3])[1])",
    "z = z * np.exp(0.1j * s) + 0.01 * v",
    "z[k] = z[k - 1] * (0.5 + 0.1j) + r",
    "u = np.tanh(u + 0.1 * np.fft.fft(z).imag)",
    "u[picks[t % 3]] += 0.05 * np.tanh(r)",
    "kept.append(s * r)",
    "s = 0.5 * s + 0.4 * np.sin(kept[-min(len(kept), 3)])",
    "r = 0.5 * r + 0.1 * np.sin(kept[len(kept) // 2])",
    "total = total + np.sum(u * x) * r",
    "s = np.sin(s + 0.1) if r > 0.2 else np.cos(s)",
    "for j in range(1, 7): v[j] = 0.5 * (v[j - 1] + np.sin(u[j] * s))",
    "for j in range(k % 4): r = 0.9 * np.sin(r + m[j, j])",
]
EXCEPTIONS = ["t == 17", "t % 3 == 0", "t > 25", "t < 2", "t in (9, 10, 31)", "t == steps - 1"]
SOURCE = """
def f(x):
    s, r, u, v, m, z = x[0], x[1], x * 1.0, np.cos(x), x[:16].reshape(4, 4).copy(), x * (1 + 0.5j)
    kept, total = [x[2]], 0.0
    for t in {loop}:
        k = {index}
        {body}
    parts = [np.stack(kept).sum(), kept[len(kept) // 3], total, s, r, u @ x, v @ v, m.sum(), abs(z).sum()]
    return sum(part * (i + 1) for i, part in enumerate(parts))
"""


def random_loop(seed):
    rng = np.random.default_rng(seed)
    lines = [str(line) for line in rng.choice(STATEMENTS, rng.integers(2, 6))]
    if rng.random() < 0.5 and not (odd := rng.choice(STATEMENTS)).startswith("for"):
        lines.insert(rng.integers(len(lines)), f"if {rng.choice(EXCEPTIONS)}: {odd}")
    source = SOURCE.format(
        loop=rng.choice(["range(steps)", "range(steps - 1, -1, -1)"]),
        index=rng.choice(["t % N", "t * 5 % N", "min(t // 2, N - 1)", "order[t]"]),
        body="\n        ".join(lines),
    )
    names = {"np": np, "N": N, "steps": int(rng.integers(35, 70)), "order": rng.integers(0, N, 70).tolist()}
    names |= {"table": rng.normal(size=7), "rows": rng.normal(size=(5, N))}
    exec(source, names := names | {"picks": np.array([rng.permutation(N)[:4] for _ in range(3)])})
    return names["f"], source


def modes(f):
    v = normal(N, seed=5)
    return {
        "value": f,
        "grad": ft.value_and_grad(f),
        "jvp": lambda x: ft.jvp(f, (x,), (v,)),
        "hvp": lambda x: ft.hvp(f)(x, v),
        "grad of grad": ft.grad(lambda x: ft.grad(f)(x) @ v),
        "vmap": lambda x: ft.vmap(ft.grad(f))(np.stack([x, x * (1 + 1e-9)])),
    }


@pytest.mark.parametrize("seed", seeds(24))
def test_rolled_equals_unrolled(seed):
    f, source = random_loop(seed)
    name, g = list(modes(f).items())[seed % 6]
    if name == "vmap" and "else" in source:
        g = ft.grad(f)
    compiled = ft.jit(g, backend=BACKENDS[seed // 6 % len(BACKENDS)])
    for x in (normal(N, seed=seed), normal(N, seed=seed) * 1.01):
        assert_close(ft.tree.map(np.asarray, compiled(x)), ft.tree.map(np.asarray, g(x)), 1e-7, normwise=True)


def test_many_of_these_loops_do_get_rolled():
    programs = [program_of(ft.jit(random_loop(seed)[0]), normal(N)) for seed in range(20)]
    assert sum(any(e.primitive is scan_p for e in all_equations(program)) for program in programs) >= 12
