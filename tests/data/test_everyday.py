import collections
import pickle
from concurrent.futures import Executor, Future

import numpy as np
import pandas as pd
import pytest

import functrans as ft
from functrans import curvature, data
from functrans.curvature._batch_job import _POINTS
from functrans.data._runners import _RECEIVED
from functrans.data._worker import JOBS, Recent

TABLE = pd.DataFrame({"age": np.linspace(0.1, 0.9, 12), "smokes": np.arange(12) % 2 == 0})


def loss(w, rows):
    return np.mean((rows @ w) ** 2) / 2


@pytest.mark.parametrize("table", [TABLE, TABLE.astype("Float64"), TABLE.convert_dtypes(), TABLE.to_numpy()])
def test_mixed_columns_come_as_numbers(table):
    seen, rows = [], TABLE.to_numpy(float)
    H = curvature.hessian(
        lambda w, b: seen.append(b) or loss(w, b), np.ones(2), data.batches(table, 4), backend="numpy"
    )
    np.testing.assert_allclose(H.dense(), rows.T @ rows / 12)
    assert {batch.dtype for batch in seen} == {np.dtype(float)}
    assert sum(type(batch) is not np.ndarray for batch in seen) == 1


def test_missing_values_are_refused():
    table = TABLE.convert_dtypes()
    table.iloc[5, 1] = pd.NA
    with pytest.raises(ft.FunctransError, match="missing"):
        data.mean_over(loss, data.batches(table, 4))(np.ones(2))


def ragged():
    rows = np.empty(2, object)
    rows[:] = np.ones(1), np.ones(2)
    return rows


@pytest.mark.parametrize("cache_bytes", [0, None])
@pytest.mark.parametrize(
    ("make", "read", "change"),
    [
        (lambda: np.ones(2, "f8,i1").view(np.recarray), lambda b: b.f0, lambda b: b.f0.fill(2)),
        (lambda: np.array(["a", "b"]), lambda b: b == "a", lambda b: b.fill("a")),
        (lambda: np.ones(2, "m8[s]"), lambda b: b.astype(float), lambda b: b.fill(2)),
        (ragged, lambda b: np.array([row.sum() for row in b]), lambda b: b[1].fill(2)),
        (lambda: np.array(1.0), lambda b: b, lambda b: b.fill(2)),
        (lambda: collections.deque([1.0]), lambda b: sum(b), lambda b: b.append(1.0)),
    ],
)
def test_a_change_to_any_leaf_is_kept_out_or_refused(make, read, change, cache_bytes):
    leaf = make()
    H = curvature.hessian(
        lambda w, b: np.mean(w**2 * read(b[1])),
        np.ones(1),
        [(np.ones(2), leaf)],
        cache_bytes=cache_bytes,
        backend="numpy",
    )
    before = H.dense()
    change(leaf)
    if cache_bytes is None:
        assert H.at(np.ones(1)).dense() == before
    else:
        with pytest.raises(ft.FunctransError, match="changed"):
            H.dense()


def test_a_masked_result_or_weight_is_refused():
    with pytest.raises(ft.FunctransError, match="masked"):
        data.mean_over(lambda w, b: np.ma.masked_less(b.mean(0), 2), [np.ones((2, 2))])(1.0)
    with pytest.raises(ft.FunctransError, match="masked"):
        data.mean_over(loss, data.weighted([np.ones((2, 2))], lambda b: np.ma.masked))(np.ones(2))


def test_a_cache_is_bounded_by_bytes_but_keeps_its_last_value():
    cache = Recent(4, room=100)
    for token, size, kept in ("a", 60, "a"), ("b", 30, "ab"), ("c", 30, "bc"), ("d", 200, "d"):
        cache.get(token, object)
        cache.resize(token, size)
        assert "".join(t for t in "abcd" if t in cache) == kept


class Pickling(Executor):
    """A worker's caches, in this process."""

    _max_workers = 1

    def submit(self, function, *args):
        future = Future()
        future.set_result(function(*pickle.loads(pickle.dumps(args))))
        return future


def test_workers_forget_what_was_dropped():
    def tokens():
        H = curvature.hessian(loss, np.ones(2), [np.ones((2, 2))], executor=Pickling(), backend="numpy")
        H @ np.ones(2)
        job = H._source._runner._shipment.shipped.token
        found = [(job, JOBS), (job, _RECEIVED), (H._source.point.token, _POINTS)]
        assert all(token in cache for token, cache in found)
        return found

    first, _ = tokens(), tokens()
    assert not any(token in cache for token, cache in first)
