"""Samples for the primitives that move, pick, reduce and contract entries, and for calls."""

import math

import numpy as np
from hypothesis import strategies as st

from functrans._src import primitives as ops
from functrans._src.core import type_of
from functrans._src.core.callbacks import Callback
from functrans._src.singular.derivative import Derivative
from functrans._src.staging import stage
from tests.laws import BACKENDS
from tests.primitives.samples import Sample
from tests.primitives.strategies import EVERY_DTYPE, broadcastable, generators, shapes, values

kinds = st.sampled_from("fc")


@st.composite
def arrays(draw, kind=kinds, **options):
    return values(draw(generators), draw(shapes(**options)), draw(kind))


def _sample(operands, params, reference, others=None):
    return Sample(tuple(operands), params, reference, dtypes=EVERY_DTYPE, others=others)


@st.composite
def reshape(draw):
    x = draw(arrays())
    shape = draw(
        st.sampled_from([(x.size,), x.shape[::-1], (1, *x.shape), (math.prod(x.shape[1:]), *x.shape[:1])])
    )
    return _sample([x], {"shape": shape}, lambda x: np.reshape(x, shape))


@st.composite
def transpose(draw):
    x = draw(arrays(min_rank=2))
    order = tuple(draw(st.permutations(range(x.ndim))))
    return _sample([x], {"order": order}, lambda x: np.transpose(x, order))


@st.composite
def broadcast(draw):
    shape = draw(shapes(min_rank=1))
    x = values(draw(generators), draw(broadcastable(shape)), draw(kinds))
    return _sample([x], {"shape": shape}, lambda x: np.broadcast_to(x, shape))


@st.composite
def concatenate(draw):
    rng, shape, kind = draw(generators), draw(shapes(min_rank=1)), draw(kinds)
    axis = draw(st.integers(0, len(shape) - 1))
    parts = [values(rng, (*shape[:axis], n, *shape[axis + 1 :]), kind) for n in draw(shapes(min_rank=1))]
    return _sample(parts, {"axis": axis}, lambda *parts: np.concatenate(parts, axis))


@st.composite
def stack(draw):
    rng, shape, kind = draw(generators), draw(shapes(max_rank=2)), draw(kinds)
    axis = draw(st.integers(0, len(shape)))
    parts = [values(rng, shape, kind) for _ in range(draw(st.integers(1, 3)))]
    return _sample(parts, {"axis": axis}, lambda *parts: np.stack(parts, axis))


@st.composite
def reduction(draw, function, letters, min_side=0):
    x = draw(arrays(st.sampled_from(letters), min_rank=1, min_side=min_side))
    axes = tuple(axis for axis in range(x.ndim) if not draw(st.booleans()))
    keepdims = draw(st.booleans())
    dtypes = [name for name in EVERY_DTYPE if "c" in letters or "complex" not in name]
    params = {"axes": axes, "keepdims": keepdims}
    return Sample((x,), params, lambda x: function(x, axes, keepdims=keepdims), dtypes=tuple(dtypes))


@st.composite
def position(draw, function):
    x = draw(arrays(st.just("f"), min_rank=1, min_side=1))
    axis = draw(st.integers(0, x.ndim - 1))
    return _sample([x], {"axis": axis}, lambda x: function(x, axis))


@st.composite
def cumsum(draw):
    x = draw(arrays(min_rank=1))
    axis, reverse = draw(st.integers(0, x.ndim - 1)), draw(st.booleans())
    flipped = (axis,) if reverse else ()
    params = {"axis": axis, "reverse": reverse}
    return _sample([x], params, lambda x: np.flip(np.cumsum(np.flip(x, flipped), axis), flipped))


@st.composite
def contract(draw):
    rng, kind, sizes = draw(generators), draw(kinds), draw(shapes(min_rank=1, max_rank=5))
    homes = [draw(st.sampled_from([(0, 1), (0, 2), (1, 2), (0, 1, 2)])) for _ in sizes]
    labels = tuple(
        tuple(draw(st.permutations([label for label, home in enumerate(homes) if array in home])))
        for array in range(3)
    )
    operands = [values(rng, [sizes[label] for label in own], kind) for own in labels[:2]]
    params = {"labels": labels, "strong": draw(st.booleans())}
    return _sample(operands, params, lambda a, b: np.einsum(a, labels[0], b, labels[1], labels[2]))


def _written(x, index, part, add):
    result = np.array(x)
    result[index] = result[index] + part if add else part
    return result


@st.composite
def slicing(draw, action):
    rng, kind, shape = draw(generators), draw(kinds), draw(shapes(min_rank=1, min_side=1))
    index = tuple(draw(st.slices(n) | st.integers(0, n - 1)) for n in shape)
    x, (window, starts) = values(rng, shape, kind), ops.Slice.of(shape, index)
    if not starts:
        index = (0,)
        window, starts = ops.Slice.of(shape, index)
    # The same window, pushed against the front of each axis.
    moved = [np.intp(max(0, (axis[0] - 1) * -axis[1])) for axis in window if axis is not None]
    if action == "read":
        return _sample([x, *starts], {"window": window}, lambda x, *_: x[index], (x + 1, *moved))
    part = values(rng, x[index].shape, kind)
    return _sample(
        [x, part, *starts],
        {"window": window},
        lambda x, part, *_: _written(x, index, part, action == "add"),
        (x + 1, part * 2, *moved),
    )


@st.composite
def gathering(draw, action):
    rng, kind, shape = draw(generators), draw(kinds), draw(shapes(min_rank=1, min_side=1))
    axes = tuple(sorted(draw(st.sets(st.integers(0, len(shape) - 1), min_size=1))))
    common = draw(shapes(min_rank=1, max_rank=2))
    indices = [values(rng, draw(broadcastable(common)), "i", 0, shape[axis] - 1) for axis in axes]
    x = values(rng, shape, kind)

    def front(x):
        return np.moveaxis(x, axes, range(len(axes)))

    def one_by_one(x, part, *indices):
        result, spread = np.array(x), np.broadcast_arrays(*indices)
        for at in np.ndindex(spread[0].shape):
            entry = tuple(index[at] for index in spread)
            front(result)[entry] = part[at] + (front(result)[entry] if action == "add" else 0)
        return result

    if action == "read":
        return _sample([x, *indices], {"axes": axes}, lambda x, *indices: front(x)[indices])
    return _sample(
        [x, values(rng, front(x)[tuple(indices)].shape, kind), *indices], {"axes": axes}, one_by_one
    )


@st.composite
def check_index(draw):
    index = values(draw(generators), draw(shapes()), "i", -4, 3)
    return Sample((index,), {"size": 4, "axis": 0}, lambda index: index % 4)


@st.composite
def last_occurrence(draw):
    keys = values(draw(generators), draw(shapes(min_rank=1)), "i")
    return Sample((keys,), {}, lambda keys: ~np.triu(keys[..., :, None] == keys[..., None, :], 1).any(-1))


@st.composite
def true_positions(draw):
    mask = values(draw(generators), draw(shapes(min_rank=1, max_rank=1)), "b")
    return Sample((mask,), {"count": int(mask.sum())}, np.flatnonzero)


@st.composite
def call(draw, **options):
    rng, shape = draw(generators), draw(shapes())
    operands = values(rng, shape), values(rng, draw(broadcastable(shape)))
    program = stage(lambda a, b: [ops.sin(a * b), ops.exp(b), a > 0], [type_of(x) for x in operands])
    params = {"program": program} | {name: draw(strategy) for name, strategy in options.items()}
    return Sample(operands, params, lambda a, b: [np.sin(a * b), np.exp(b), a > 0], dtypes=())


@st.composite
def shares(draw):
    x = draw(arrays(st.just("f"), min_rank=1, min_side=1))
    axes = (draw(st.integers(0, x.ndim - 1)),)
    operands = [x, x.max(axes, keepdims=True)]
    return Sample(operands, {"axes": axes}, lambda x, top: 1.0 * (x == top), others=operands, fixed=(0, 1))


@st.composite
def settle(draw):
    x, dx = values(draw(generators), (2, *draw(shapes())))
    derivative = Derivative(stage(lambda x: [ops.sin(x)], [type_of(x)]), 1, False, (True,), (True,))
    params = {"derivative": derivative, "rang": False, "opens": False, "backend": None}
    return Sample((np.cos(x) * dx, x, dx), params, lambda _, x, dx: [np.cos(x) * dx], dtypes=())


_identity = arrays().map(lambda x: _sample([x], {}, lambda x: x))

SAMPLES = {
    "reshape": reshape(),
    "transpose": transpose(),
    "broadcast": broadcast(),
    "concatenate": concatenate(),
    "stack": stack(),
    "reduce_sum": reduction(np.sum, "fc"),
    "reduce_prod": reduction(np.prod, "fc"),
    "reduce_max": reduction(np.max, "f", min_side=1),
    "reduce_min": reduction(np.min, "f", min_side=1),
    "reduce_any": reduction(np.any, "b"),
    "reduce_all": reduction(np.all, "b"),
    "argmax": position(np.argmax),
    "argmin": position(np.argmin),
    "cumsum": cumsum(),
    "contract": contract(),
    "slice": slicing("read"),
    "update_slice": slicing("write"),
    "add_slice": slicing("add"),
    "gather": gathering("read"),
    "scatter": gathering("write"),
    "scatter_add": gathering("add"),
    "check_index": check_index(),
    "last_occurrence": last_occurrence(),
    "true_positions": true_positions(),
    "stop_gradient": _identity,
    "copy": _identity,
    "donate": _identity,
    "blank": _identity,
    "origin": _identity.map(lambda sample: sample._replace(params={"number": 0})),
    "branch_on": arrays(st.just("b")).map(lambda x: Sample((x,), {"line": "here"}, lambda x: x)),
    "alarm": arrays(st.just("b")).map(lambda x: Sample((x,), {}, lambda x: [])),
    "callback": arrays(st.just("b")).map(lambda x: Sample((x,), {"function": Callback(len)}, lambda x: [])),
    "shares": shares(),
    "settle": settle(),
    "guard": arrays(st.sampled_from("bi")).map(
        lambda x: Sample((x, x.copy()), {"line": "here"}, lambda *_: [])
    ),
    "recompute": call(),
    "compiled_call": call(backend=st.sampled_from(BACKENDS)),
}
