import dataclasses

import numpy as np
import pytest

import functrans as ft
from functrans import curvature, optim, tree


@tree.register
class Box:
    def __init__(self, item):
        self.item = item


@dataclasses.dataclass
class Labelled:
    x: object
    label: object = dataclasses.field(metadata={"static": True})


WRAPPERS = [lambda x: [x], lambda x: {"k": x}, Box]


def nested(wrap, depth, leaf=None):
    item = np.ones(2) if leaf is None else leaf
    for _ in range(depth):
        item = wrap(item)
    return item


def cycle():
    items = []
    items += items, items
    return items


FUNCTIONS = [
    tree.leaves,
    tree.ravel,
    lambda t: repr(tree.flatten(t)[1]),
    lambda t: tree.map(np.add, t, t),
    lambda t: tree.map_with_path(lambda path, x: x, t),
    lambda t: optim.adam(0.1).update(t, optim.adam(0.1).init(t)),
    lambda t: curvature.hessian(lambda p: np.sum(tree.leaves(p)[0] ** 2), t).block("*"),
]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_200_levels_work_and_more_are_refused(wrap):
    for function in FUNCTIONS[:1] if wrap is Box else FUNCTIONS:
        function(nested(wrap, 200))
        for deep in nested(wrap, 201), nested(wrap, 1500), wrap([np.ones(1), cycle()]):
            with pytest.raises(ft.FunctransError, match="200 levels"):
                function(deep)


@pytest.mark.parametrize("make", [cycle, lambda: nested(WRAPPERS[0], 3000, 1)])
def test_static_data_that_cannot_be_compared_is_refused(make):
    with pytest.raises(ft.FunctransError, match="200 levels"):
        tree.map(np.add, Labelled(1, make()), Labelled(1, make()))
    with pytest.raises(ft.FunctransError, match="static data"):
        tree.map(np.add, Labelled(1, make()), Labelled(1, None))


def test_static_data_of_200_levels_is_compared():
    assert tree.map(np.add, *[Labelled(1, nested(WRAPPERS[1], 200, 1)) for _ in range(2)]).x == 2


def test_keys_are_quoted():
    assert repr(tree.flatten({'a"]\n\\': 1})[1]) == r'Structure(tree["a\"]\n\\"])'


def test_a_class_that_was_defined_again_is_named():
    with pytest.raises(ft.FunctransError, match="defined again"):
        tree.map(np.add, Box(np.ones(1)), type("Box", (), {})())


def test_ravel_refuses_only_entries_that_are_masked():
    assert tree.ravel(np.ma.masked_less([1.0, 2.0], 0))[0].tolist() == [1, 2]
    with pytest.raises(ft.FunctransError, match="masked"):
        tree.ravel(np.ones(2))[1](np.ma.masked_less([-1.0, 2.0], 0))
