"""The entropy of a table of probabilities."""

import numpy as np
from scipy import special, stats

from functrans._src.array.handle import Array
from functrans._src.array.promotion import asarray
from functrans._src.array.validation import require
from functrans._src.scipy.namespace import provides


@provides(stats, note="without `nan_policy`")
def entropy(
    pk: Array, qk: Array = None, base: Array = None, axis: int | None = 0, *, keepdims: bool = False
) -> Array:
    tables = [asarray(pk)] if qk is None else np.broadcast_arrays(asarray(pk), asarray(qk))
    shares = [table / np.sum(table, axis, keepdims=True) for table in tables]
    terms = special.entr(*shares) if qk is None else special.rel_entr(*shares)
    nats = np.sum(terms, axis, keepdims=keepdims)
    if base is None:
        return nats
    require(asarray(base) > 0, "entropy needs a positive `base`")
    return nats / np.log(base).astype(nats.dtype)
