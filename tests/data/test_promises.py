"""What a mean or an operator takes on trust is probed, and what it captures is followed or refused."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import functrans as ft
from functrans import curvature, data, nn
from tests.laws import assert_close, normal, refuses

ROWS, MASK, W = normal(12, 2), np.array([1.0] * 5 + [0, 1, 0, 0, 0, 0, 0]), np.zeros(2)
BATCHES = data.batches((ROWS, MASK), 4)
SETTINGS = {"decay": 1.0}


def masked(w, batch):
    return np.sum(batch[1] * np.logaddexp(0, batch[0] @ w)) / np.sum(batch[1])


def decayed(w, batch):
    return np.mean(batch[0] @ w) + SETTINGS["decay"] * np.sum((w - 1) ** 2)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "loss",
    [
        masked,
        lambda w, b: np.sum(np.cos(b[0] @ w)),
        lambda w, b: np.mean(np.exp(nn.batch_norm(b[0] * (1 + w)))),
    ],
)
def test_a_loss_that_depends_on_the_split_is_refused(loss):
    for call in (
        lambda: ft.grad(data.mean_over(loss, BATCHES))(W),
        lambda: curvature.hessian(loss, W, BATCHES),
    ):
        with refuses(ValueError, "data.weighted"):
            call()


def test_weights_give_the_mean_over_the_mask():
    weighted = data.weighted(BATCHES, lambda batch: batch[1].sum())
    assert_close(ft.grad(data.mean_over(masked, weighted))(W), ft.grad(masked)(W, (ROWS, MASK)))
    assert_close(curvature.hessian(masked, W, weighted).dense(), ft.hessian(masked)(W, (ROWS, MASK)))
    with refuses(ValueError, "weight of batch 0"):
        data.mean_over(masked, data.weighted(BATCHES, lambda batch: -1))(W)


def test_an_operator_that_keeps_nothing_refuses_a_change(monkeypatch):
    rows = ROWS.copy()
    late, changed = (
        curvature.hessian(decayed, W, data.batches((x,), 4), cache_bytes=0) for x in (rows, ROWS)
    )
    rows[3] = 0
    with refuses(ValueError, "data has changed"):
        late @ W
    monkeypatch.setitem(SETTINGS, "decay", 2.0)
    with refuses(ValueError, r"SETTINGS\['decay'\]"):
        changed @ W
    assert_close(changed.at(W).dense(), 4 * np.eye(2))


def test_workers_follow_what_is_sent_and_refuse_what_they_hold_otherwise(monkeypatch):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        scale = np.ones(1)
        sent, named = (
            data.mean_over(f, BATCHES, executor=pool) for f in (lambda w, b: scale[0] + w[0], decayed)
        )
        assert (sent(W), named(W)) == (1, 2)
        scale[0] = 3
        assert sent(W) == 3
        monkeypatch.setitem(SETTINGS, "decay", 2.0)
        with refuses(ValueError, "another value in the executor's workers"):
            named(W)


def test_estimators_compute_in_float32_at_least():
    w = np.linspace(1, 2, 200).astype(np.float16)
    assert_close(
        curvature.hessian(lambda w: np.sum(w**4) / 12, w).eigs(2).values, np.float32(w[:-3:-1]) ** 2, 1e-4
    )


def test_a_log_determinant_is_right_or_refused_by_default():
    def logdet(entries):
        return curvature.Operator(lambda v: entries * v, len(entries)).logdet()

    entries = np.geomspace(1e-3, 1, 500)
    assert_close(logdet(entries).value, float(np.log(entries).sum()), 0.02)
    with refuses(ValueError, "indefinite"):
        logdet(np.append(entries, -1e-5))
    with pytest.raises(curvature.ConvergenceError):
        logdet(entries**4)
