import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import functrans as ft
from functrans import data
from tests.data.problems import W, X, Y, loss


def test_batches_split_a_tree_in_order_and_can_be_read_again():
    split = data.batches({"x": X, "y": Y}, 25)
    assert [len(batch["y"]) for batch in split] == [25, 25, 25, 25, 3]
    np.testing.assert_array_equal(np.concatenate([batch["x"] for batch in split]), X)
    assert np.shares_memory(split[-1]["x"], X[100:])
    assert len(split[1:3]) == 2
    assert repr(split) == "<103 examples in 5 batches of up to 25>"


def test_pandas_objects_are_split_by_position():
    index = np.arange(103.0)[::-1]
    split = data.batches((pd.DataFrame(X, index=index), pd.Series(Y, index=index)), 25)
    assert data.mean_over(loss, split)(W) == pytest.approx(loss(W, (X, Y)))


@pytest.mark.parametrize(
    ("arrays", "size", "error", "words"),
    [
        ((X[:0], Y[:0]), 5, ValueError, "empty"),
        ((), 5, ValueError, "empty"),
        ({"x": X, "y": Y[1:]}, 5, ValueError, r'data\["x"\] has 103 rows, but data\["y"\] has 102'),
        ((X, 3.0), 5, TypeError, r"data\[1\] is a float"),
        (X, 0, ValueError, "at least 1"),
        (X, 2.5, TypeError, "integer"),
    ],
)
def test_bad_splits_are_refused(arrays, size, error, words):
    with pytest.raises(error, match=words) as caught:
        data.batches(arrays, size)
    assert isinstance(caught.value, ft.FunctransError)


@pytest.mark.parametrize(
    ("batches", "words"),
    [
        ([], "empty"),
        ([(X[:0], Y[:0])], "empty"),
        (iter([(X, Y)]), "stream"),
        ((X, Y), "data.batches"),
        (X, "data.batches"),
        ({"x": X}, "data.batches"),
        (7, "must be batches"),
        ([(X, Y), (X, Y[1:])], "batch 1 differ in length"),
        ([1.0, 2.0], "no length"),
        ([(np.ma.masked_less(X, 0), Y)], "masked"),
    ],
)
def test_bad_data_sets_are_refused(batches, words):
    with pytest.raises(ft.FunctransError, match=words):
        data.mean_over(loss, batches)(W)


def test_a_loader_that_hands_out_a_spent_generator_is_refused():
    class Spent:
        once = iter([(X, Y)])

        def __iter__(self):
            return self.once

    mean = data.mean_over(loss, Spent())
    mean(W)
    with pytest.raises(ValueError, match="stream"):
        mean(W)


def test_a_stream_restarts_a_list_but_not_a_generator():
    again = data.stream([1, 2])
    assert [next(again) for _ in range(5)] == [1, 2, 1, 2, 1]
    assert again.drawn == 5
    assert list(data.stream(i for i in range(3))) == [0, 1, 2]
    with pytest.raises(TypeError, match="Call it"):
        data.stream(lambda: None)


def test_submodules_load_on_first_use():
    code = (
        "import sys, functrans as ft; assert not {'functrans.data', 'functrans.curvature'} & set(sys.modules);"
        "ft.data.batches, ft.curvature.hessian; assert not {'dask', 'tqdm', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert "curvature" in dir(ft)
    assert not hasattr(ft, "nothing")


def test_a_dict_of_a_tables_columns_keeps_their_names():
    table = pd.DataFrame({"age": [1.0, 2.0, 6.0], "site": ["a", "b", "a"]})
    mean = data.mean_over(lambda w, batch: np.mean(w * batch["age"]), data.batches(dict(table), 2))
    assert mean(2.0) == pytest.approx(6)
