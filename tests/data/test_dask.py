import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import functrans as ft
from functrans import curvature, data
from tests.data import problems
from tests.data.problems import Loader, V, W, X, Y, close, gradient, hessian, loss


def cluster(processes):
    # Even without a dashboard the scheduler listens for HTTP, by default on a fixed port.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "dashboard_address": None,
        "scheduler_kwargs": scheduler,
    }
    return LocalCluster(n_workers=2, threads_per_worker=1, processes=processes, **options)


@pytest.fixture(scope="module")
def client():
    with cluster(processes=True) as local, Client(local, set_as_default=False) as connected:
        yield connected


@pytest.fixture
def fragile():
    """A cluster to break, whose workers are threads so that it starts quickly."""
    with cluster(processes=False) as local, Client(local, set_as_default=False) as connected:
        yield connected


def lose_a_worker(client):
    """Close the worker that holds the most, without handing its data on."""
    held = client.has_what()
    worker = max(client.cluster.workers.values(), key=lambda worker: len(held[worker.address]))
    client.cluster.sync(worker.close)


def test_data_goes_out_once_and_each_worker_compiles_once(client):
    class Counted(list):
        passes = 0

        def __iter__(self):
            self.passes += 1
            return super().__iter__()

    split = Counted(data.batches((X[:99], Y[:99]), 9))
    there = curvature.hessian(problems.noted_loss, W, split, executor=client)
    passes, here = split.passes, curvature.hessian(loss, W, list(split[:]))
    for w in (W, V, W + V):
        np.testing.assert_array_equal(there.at(w) @ V, here.at(w) @ V)
    assert split.passes == passes
    assert [traces for _, traces in client.run(problems.traces).values()] == [[9], [9]]
    close(there.eigs(top=1).values, np.linalg.eigvalsh(hessian(W, X[:99]))[-1:], 1e-6)


def as_dask_arrays(client):
    return data.batches((da.from_array(X, chunks=(30, 3)), da.from_array(Y, chunks=40)), 25)


def as_futures(client):
    return [client.submit(lambda a: (X[a : a + 50], Y[a : a + 50]), a) for a in (0, 50, 100)]


def as_future_leaves(client):
    return [(client.submit(lambda a: X[a : a + 60], a), Y[a : a + 60]) for a in (0, 60)]


def as_arrays(client):
    return data.batches((X, Y), 25)


def as_loader(client):
    return Loader()


@pytest.mark.parametrize("make", [as_arrays, as_dask_arrays, as_futures, as_future_leaves])
def test_kinds_of_batches(client, make):
    mean = data.mean_over(loss, make(client), executor=client)
    close(ft.grad(mean)(W), gradient(W))
    close(ft.hvp(mean)(W, V), hessian(W) @ V)


def test_large_arguments_go_as_data(client):
    w = np.linspace(0, 1, 200_000)
    mean = data.mean_over(lambda w, x: np.mean(x) * (w @ w), data.batches(X, 60), executor=client)
    close(ft.grad(mean)(w), 2 * X.mean() * w)


@pytest.mark.parametrize("make", [as_arrays, as_loader, as_dask_arrays, as_futures])
def test_a_lost_worker_costs_time_but_not_the_answer(fragile, make):
    mean = data.mean_over(loss, make(fragile), executor=fragile)
    close(ft.grad(mean)(W), gradient(W))
    lose_a_worker(fragile)
    close(ft.grad(mean)(W), gradient(W))
    assert len(fragile.nthreads()) == 1


def test_a_worker_lost_in_the_middle_of_a_product(fragile, monkeypatch):
    operator = curvature.hessian(loss, W, data.batches((X[:100], Y[:100]), 25), executor=fragile)
    before, submit = operator @ V, fragile.submit

    def submit_and_lose(*args, **kwargs):
        monkeypatch.undo()
        future = submit(*args, **kwargs)
        lose_a_worker(fragile)
        return future

    monkeypatch.setattr(fragile, "submit", submit_and_lose)
    np.testing.assert_array_equal(operator @ V, before)
    assert len(fragile.nthreads()) == 1


def test_a_worker_that_retires_while_batches_go_out(fragile, monkeypatch):
    scatter = fragile.scatter

    def retire_and_scatter(parcel, workers, **options):
        if workers:
            monkeypatch.undo()
            fragile.retire_workers(workers)
        return scatter(parcel, workers, **options)

    monkeypatch.setattr(fragile, "scatter", retire_and_scatter)
    close(data.mean_over(loss, data.batches((X, Y), 25), executor=fragile)(W), loss(W, (X, Y)))


def test_a_worker_that_retires_in_the_middle_of_a_product(fragile, monkeypatch):
    operator = curvature.hessian(loss, W, data.batches((X, Y), 25), executor=fragile)
    before, submit = operator @ V, fragile.submit

    def submit_and_retire(*args, **options):
        monkeypatch.undo()
        future = submit(*args, **options)
        fragile.retire_workers(options["workers"])
        return future

    monkeypatch.setattr(fragile, "submit", submit_and_retire)
    np.testing.assert_array_equal(operator @ V, before)


def test_changed_data_is_not_sent_in_place_of_lost_data(fragile):
    x = X.copy()
    operator = curvature.hessian(loss, W, data.batches((x, Y), 25), executor=fragile)
    x *= 2
    close(operator @ V, hessian(W) @ V)
    lose_a_worker(fragile)
    with pytest.raises(ValueError, match="has changed"):
        operator @ V


def test_a_mean_refuses_data_that_has_changed_since_it_went_out(fragile):
    x = X.copy()
    mean = data.mean_over(loss, data.batches((x, Y), 25), executor=fragile)
    x[7, 1] += 1
    with pytest.raises(ValueError, match="has changed"):
        mean(W)


def test_weights_go_with_the_batches(fragile):
    weighted = data.weighted(data.batches((X, Y), 25), lambda batch: len(batch[0]) == 25)
    close(data.mean_over(loss, weighted, executor=fragile)(W), loss(W, (X[:100], Y[:100])))


def test_an_adaptive_cluster_is_woken_and_newcomers_get_a_share(fragile):
    fragile.cluster.scale(1)
    fragile.cluster.sync(fragile.cluster._correct_state)
    mean = data.mean_over(loss, data.batches((X, Y), 25), executor=fragile)
    fragile.cluster.scale(2)
    fragile.wait_for_workers(2)
    close(mean(W), loss(W, (X, Y)))
    assert min(map(len, fragile.has_what().values())) >= 2
    fragile.cluster.scale(0)
    fragile.cluster.sync(fragile.cluster._correct_state)
    fragile.cluster.adapt(minimum=0, maximum=1, interval="100ms")
    close(mean(W), loss(W, (X, Y)))


def test_the_users_own_scattered_batches_cannot_be_made_again(fragile):
    futures = [
        fragile.scatter(x, workers=[w]) for x, w in zip((X[:50], X[50:]), fragile.nthreads(), strict=True)
    ]
    mean = data.mean_over(lambda w, x: np.mean(x @ w), futures, executor=fragile)
    close(mean(W), np.mean(X @ W))
    lose_a_worker(fragile)
    with pytest.raises(ValueError, match="cannot be made again"):
        mean(W)


def test_errors_come_back_from_the_workers(client):
    x = X[:100].copy()
    x[60, 0] = np.nan
    with pytest.raises(ValueError, match="batch 2"):
        curvature.hessian(loss, W, data.batches((x, Y[:100]), 25), executor=client) @ V
    with pytest.raises(TypeError, match="executor=client"):
        data.mean_over(loss, as_futures(client))(W)


def test_dask_arrays_need_no_cluster():
    close(ft.grad(data.mean_over(loss, as_dask_arrays(None)))(W), gradient(W))
