import multiprocessing
import pickle
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import functrans as ft
from functrans import curvature, data
from tests.data import problems
from tests.data.problems import Loader, V, W, X, Y, close, gradient, hessian, loss


class MeasuredPool(ProcessPoolExecutor):
    sent = 0

    def submit(self, *task):
        self.sent += len(pickle.dumps(task))
        return super().submit(*task)


@pytest.fixture(scope="module")
def processes():
    with MeasuredPool(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(params=["threads", "processes"])
def executor(request):
    if request.param == "processes":
        yield request.getfixturevalue("processes")
    else:
        with ThreadPoolExecutor(3) as pool:
            yield pool


def test_an_executor_changes_no_bit(executor):
    split = data.batches((X[:99], Y[:99]), 9)
    here, there = curvature.hessian(loss, W, split), curvature.hessian(loss, W, split, executor=executor)
    close(there @ V, hessian(W, X[:99]) @ V)
    np.testing.assert_array_equal(there @ V, here @ V)
    np.testing.assert_array_equal(there.at(V) @ W, here.at(V) @ W)
    slopes = [ft.grad(data.mean_over(loss, split, executor=e))(W) for e in (None, executor)]
    np.testing.assert_array_equal(*slopes)


def test_a_loader_works_on_an_executor(executor):
    mean = data.mean_over(lambda w, batch: loss(w, batch), Loader(), executor=executor)
    close(ft.grad(mean)(W), gradient(W))
    close(ft.hvp(mean)(W, V), hessian(W) @ V)


def test_the_users_exception_comes_back_and_the_executor_lives_on(executor):
    with pytest.raises(KeyError, match="missing"):
        data.mean_over(lambda w, batch: batch["missing"], [{"x": X}], executor=executor)(W)
    assert executor.submit(abs, -1).result() == 1


def test_a_process_gets_the_data_once_and_compiles_once():
    x, y = np.tile(X, (40, 1)), np.tile(Y, 40)
    with MeasuredPool(1, multiprocessing.get_context("spawn")) as pool:
        operator = curvature.hessian(problems.noted_loss, W, data.batches((x, y), 1030), executor=pool)
        for w in (W, V, W + V):
            close(operator.at(w) @ V, hessian(w) @ V)
        assert x.nbytes < pool.sent < 1.5 * x.nbytes
        assert pool.submit(problems.traces).result()[1] == [1030]


def test_threads_compile_once():
    traces = []

    def noted(w, batch):
        traces.append(1)
        return loss(w, batch)

    with ThreadPoolExecutor(4) as pool:
        split = data.batches((X[:100], Y[:100]), 10)
        operator = curvature.hessian(noted, W, split, executor=pool, cache_bytes=0)
        traces.clear()  # those that probed the split
        operator @ V
    assert len(traces) == 1


def test_bad_executors_and_functions_are_refused(processes):
    with pytest.raises(TypeError, match="executor must be"):
        data.mean_over(loss, [(X, Y)], executor=4)
    with pytest.raises(ValueError, match="stream"):
        curvature.hessian(loss, W, data.stream([(X, Y)]), executor=processes)
    lock = threading.Lock()
    with pytest.raises(TypeError, match="cannot be sent"):
        data.mean_over(lambda w, batch: lock, [(X, Y)], executor=processes)
