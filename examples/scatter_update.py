"""A scatter update with a custom gradient: writing to a table that holds whole numbers.

`table[rows] = values` needs no rule. This update rounds what it stores, so its true derivative in the values is 0,
and the custom gradient passes straight through the rounding. Gradient descent then works out what was written from
random projections of the table.
"""

import numpy as np

import functrans as ft

ROWS, WIDTH = 12, 3


@ft.custom_gradient
def store(table, rows, values):
    """A copy of the table, with the rounded values in these rows. Of two writes to one row, the last counts."""
    updated = table.copy()
    updated[rows] = np.round(values)

    def backward(cotangent):
        kept = cotangent.copy()
        kept[rows] = 0
        overwritten = np.triu(rows[:, None] == rows, 1).any(axis=1)
        return kept, None, np.where(overwritten[:, None], 0, cotangent[rows])

    return updated, backward


def loss(values, table, rows, projection, seen):
    return np.sum((projection @ store(table, rows, values) - seen) ** 2)


def step(values, *problem):
    return values - 0.1 * ft.grad(loss)(values, *problem)


def draw(rng, rows):
    """The values that were written, and the problem of finding them."""
    table, written = (rng.integers(-9, 10, (count, WIDTH)).astype(float) for count in (ROWS, len(rows)))
    projection = rng.normal(size=(30, ROWS)) / 30**0.5
    return written, (table, rows, projection, projection @ store(table, rows, written))


def main():
    written, problem = draw(np.random.default_rng(0), rows=np.array([7, 2, 9, 4]))
    values = np.zeros_like(written)
    compiled_step = ft.jit(step)
    for _ in range(100):
        values = compiled_step(values, *problem)
    found = np.round(values)
    print(f"written  {written.astype(int).tolist()}\nfound    {found.astype(int).tolist()}")
    return written, found


if __name__ == "__main__":
    main()
