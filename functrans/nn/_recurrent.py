"""Recurrent cells."""

from functrans._src import primitives as ops
from functrans._src.array.handle import Array
from functrans._src.array.promotion import promote
from functrans._src.array.validation import invalid
from functrans._src.primitives.transcendental import tanh
from functrans.nn._operands import finish, inexact, real_value, widened


def lstm_cell(
    x: Array, state: tuple[Array, Array], w_input: Array, w_hidden: Array, bias: Array = None
) -> tuple[Array, Array]:
    """One step of an LSTM: the next `(h, c)` from `state = (h, c)`.

    `x` is `(..., inputs)`, and `h` and `c` are `(..., hidden)`. `w_input` is `(inputs, 4 * hidden)`, `w_hidden` is
    `(hidden, 4 * hidden)` and `bias` is `(4 * hidden,)`. The gates are in PyTorch's order:

        i, f, g, o = split(x @ w_input + h @ w_hidden + bias, 4, axis=-1)
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(c)
    """
    if not isinstance(state, tuple | list) or len(state) != 2:
        raise invalid("The state of nn.lstm_cell must be a pair (h, c)")
    given = [x, *state, w_input, w_hidden, *([] if bias is None else [bias])]
    values = [real_value(item, "lstm_cell") for item in given]
    values = values if len({value.dtype for value in values}) == 1 else promote(values)
    dtype = inexact(values[0].dtype)
    x, h, c, w_input, w_hidden, *biases = map(widened, values)
    if not x.ndim or not h.ndim or h.shape != c.shape:
        raise invalid(
            f"nn.lstm_cell needs x of shape (..., inputs), and h and c of one shape (..., hidden), not {x.shape}, "
            f"{h.shape} and {c.shape}"
        )
    size = h.shape[-1]
    shapes = {"w_input": (x.shape[-1], 4 * size), "w_hidden": (size, 4 * size), "bias": (4 * size,)}
    for (name, shape), weight in zip(shapes.items(), (w_input, w_hidden, *biases), strict=False):
        if weight.shape != shape:
            raise invalid(
                f"For {x.shape[-1]} inputs and {size} hidden units, {name} must have the shape {shape}, "
                f"not {weight.shape}"
            )
    gates = sum(biases, ops.add(ops.matmul(x, w_input), ops.matmul(h, w_hidden)))
    i, f, g, o = (ops.slice_axis(gates, -1, slice(k * size, (k + 1) * size)) for k in range(4))
    c = ops.logistic(f) * c + ops.logistic(i) * tanh(g)
    return finish(ops.logistic(o) * tanh(c), dtype), finish(c, dtype)
