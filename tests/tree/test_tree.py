import dataclasses
import pickle
from collections import OrderedDict, defaultdict, namedtuple

import numpy as np
import pytest

import functrans as ft
from tests.laws import assert_close, refuses

Point = namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: object
    name: str = dataclasses.field(default="dense", metadata={"static": True})


class Box:
    def __init__(self, item, label):
        self.item, self.label = item, label


ft.tree.register(Box, lambda box: ([box.item], box.label), lambda label, items: Box(items[0], label))


def test_every_container_comes_back_with_leaves_in_insertion_order():
    tree = {
        "z": [1, (2, None)],
        "a": Point(3, Layer(4)),
        0: OrderedDict(k=5),
        1: defaultdict(list, k=6),
        2: (),
    }
    leaves, structure = ft.tree.flatten(tree)
    rebuilt = ft.tree.unflatten(structure, leaves)
    assert leaves == [1, 2, 3, 4, 5, 6]
    assert rebuilt == tree
    assert [type(item) for item in rebuilt.values()] == [type(item) for item in tree.values()]
    assert rebuilt[1].default_factory is list


def test_dicts_are_matched_by_key():
    difference = ft.tree.map(lambda a, b: a - b, {"a": 1, "b": 20}, {"b": 2, "a": 10})
    assert list(difference.items()) == [("a", -9), ("b", 18)]


def test_a_registered_class_is_differentiated():
    gradient = ft.grad(lambda box: box.item**2)(Box(3.0, "label"))
    assert (type(gradient), gradient.item, gradient.label) == (Box, 6.0, "label")


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"a": 1}, {"b": 1}, "has the keys"),
        ([1, 2], [1], "a list of length 1"),
        ([1], (1,), "a tuple"),
        ({"a": [1]}, {"a": 1}, r'\["a"\] is a single int'),
        (1, None, "is None"),
        (Layer(1), Layer(1, "other"), "static data"),
    ],
)
def test_unlike_trees_are_refused(first, second, message):
    with refuses(ValueError, message):
        ft.tree.map(max, first, second)


def test_depth_is_limited_and_cycles_are_refused():
    deep, cyclic = 1.0, []
    cyclic += [cyclic, cyclic]
    for _ in range(200):
        deep = [deep]
    assert ft.tree.leaves(deep) == [1.0]
    for tree in ([deep], cyclic):
        with refuses(ValueError, "200 levels"):
            ft.tree.flatten(tree)


def test_ravel_restores_shapes_and_dtypes():
    tree = {"w": np.float32([[1, 2]]), "b": np.float64(3), "z": np.array([1j]), "none": np.zeros((0, 2))}
    vector, unravel = ft.tree.ravel(tree)
    assert_close(vector, np.array([1, 2, 3, 1j]))
    assert_close(pickle.loads(pickle.dumps(unravel))(vector), tree)
    assert not np.shares_memory(unravel(vector)["z"], vector)


def test_ravel_works_on_traced_values():
    def f(tree):
        vector, unravel = ft.tree.ravel(tree)
        return unravel(vector**2)[1] + np.sum(vector)

    assert_close(ft.grad(f)([np.ones(2), 3.0]), [np.ones(2), 7.0])


def test_bad_input():
    with refuses(ValueError, "1 leaves, but 2"):
        ft.tree.unflatten(ft.tree.flatten([1])[1], [1, 2])
    with refuses(TypeError, r'tree\["name"\] is a str'):
        ft.tree.ravel({"name": "x"})
    with refuses(ValueError, r"shape \(1,\)"):
        ft.tree.ravel([1.0])[1](np.zeros(2))
    with refuses(ValueError, "built-in"):
        ft.tree.register(list, list, list)


@ft.tree.register
class Dense:
    def __init__(self, w, activation=np.tanh):
        self.w, self.activation, self.width, self.order = w, activation, 2, np.array([1, 0])

    def __call__(self, x):
        return self.activation(x @ self.w)[self.order] / self.width


@ft.tree.register
class Stack:
    def __init__(self, layers):
        self.layers, self.name = layers, "stack"


def test_an_ordinary_class_is_a_tree_of_its_float_arrays():
    weights = [np.eye(2) + 1, np.eye(2) / 2]

    def loss(model):
        return model.layers[1](model.layers[0](np.ones(2))).sum()

    model = Stack(list(map(Dense, weights)))
    assert ft.tree.leaves(ft.tree.map_with_path(lambda path, _: path, model)) == ["layers.0.w", "layers.1.w"]
    expected = ft.grad(lambda weights: loss(Stack(list(map(Dense, weights)))))(weights)
    gradient = ft.jit(ft.grad(loss))(model)
    assert (gradient.name, gradient.layers[0].width) == ("stack", 2)
    np.testing.assert_allclose(ft.tree.leaves(gradient), expected)
