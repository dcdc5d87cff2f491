"""Dropout."""

from functrans import random
from functrans._src import primitives as ops
from functrans._src.array.handle import Array
from functrans._src.array.promotion import to_value
from functrans._src.array.validation import require
from functrans.nn._operands import finish, working_value


def dropout(x: Array, rate: Array, key: Array) -> Array:
    """`x` with each entry set to 0 with the probability `rate`, and the others divided by `1 - rate`.

    `key` is from `functrans.random`, and the same key drops the same entries. To evaluate a model, give the rate 0.
    """
    value, dtype = working_value(x, "dropout")
    chance = ops.stop_gradient(to_value(rate))
    require((chance >= 0) & (chance <= 1), "The rate must be between 0 and 1")
    is_kept = to_value(random.bernoulli(key, 1 - chance, value.shape))
    return finish(
        ops.select(is_kept, value, 0) / ops.convert(ops.select(chance < 1, 1 - chance, 1), value.dtype), dtype
    )
