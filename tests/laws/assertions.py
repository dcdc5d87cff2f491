"""Comparing results, errors and memory with what is expected."""

import contextlib
import tracemalloc

import numpy as np
import pytest

import functrans as ft

SMALL = 0.01  # an entry below this may err by as much as an entry of this size


def assert_close(got, want, tolerance=1e-10, *, atol=None, normwise=False, equal_nan=True):
    """Equal trees of plain arrays: the same containers, shapes and dtypes, and each entry within `tolerance`.

    The tolerance is relative to the entry, and is at least a few roundings of its dtype. An entry near zero may
    err by `atol`. By default that is the error of an entry of size SMALL, or a few roundings of the largest
    entry up to size 1. `normwise` measures every entry against its array's largest, as a sum that cancels needs.
    """
    for a, b in _paired(got, want):
        assert isinstance(a, np.ndarray | np.generic | int | float | complex), type(a)
        a, b = np.asarray(a), np.asarray(b)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if b.dtype.kind not in "fc":
            np.testing.assert_array_equal(a, b)
            continue
        finite = np.isfinite(b)
        np.testing.assert_allclose(a[~finite], b[~finite], rtol=0, equal_nan=equal_nan)
        wide = np.result_type(b, float)
        a, b, rounding = a[finite].astype(wide), b[finite].astype(wide), 8 * float(np.finfo(b.dtype).eps)
        largest = np.max(np.abs(b), initial=SMALL)
        floor = max(tolerance * SMALL, rounding * min(largest, 1)) if atol is None else atol
        allowed = np.maximum(max(tolerance, rounding) * (largest if normwise else np.abs(b)), floor)
        wrong = ~(np.abs(a - b) <= allowed)
        assert not wrong.any(), (
            f"At {np.argwhere(finite)[wrong][:5].tolist()}: {a[wrong][:5]}, not {b[wrong][:5]}"
        )


def _paired(got, want):
    """The leaves that stand in the same places of two trees. Dicts are matched by key."""
    pairs = []
    try:
        ft.tree.map(lambda b, a: pairs.append((a, b)) or b, want, got)
    except ft.FunctransError as error:
        raise AssertionError(f"Tree 1 is expected, and tree 2 was found: {error}") from None
    return pairs


def assert_all_close(results, want, tolerance=1e-10, **options):
    """Each result equals `want`, whatever its dtype."""
    assert len(results)
    for got in results:
        assert_close(got, np.asarray(want, got.dtype), tolerance, **options)


def assert_right_or_nan(results, want, *, finite):
    """Each result equals `want` where `finite` is true. Elsewhere it may be NaN, but not wrong."""
    excused = [np.where(np.isnan(got) & ~np.asarray(finite, bool), want, got) for got in results]
    assert_all_close(excused, want, 0, atol=1e-8)


@contextlib.contextmanager
def refuses(builtin, message):
    """The body raises an error of ours that is also this built-in one, and whose text matches."""
    with pytest.raises(ft.FunctransError, match=message) as caught:
        yield
    assert isinstance(caught.value, builtin)


def peak_bytes(f, *args):
    """The most memory that a call holds at once."""
    tracemalloc.start()
    try:
        f(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
