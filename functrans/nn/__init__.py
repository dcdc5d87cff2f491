"""Neural-network layers as plain functions, of plain arrays outside a transform and traced ones inside.

Results keep the floating dtype of their operands. Sums of float16 and bfloat16 are formed in float32.
"""

from functrans._src.usercode import publish as _publish
from functrans.nn._activations import gelu, relu, sigmoid, softplus
from functrans.nn._classification import cross_entropy, log_softmax, logsumexp, one_hot, softmax
from functrans.nn._convolution import conv
from functrans.nn._dropout import dropout
from functrans.nn._normalization import batch_norm, layer_norm
from functrans.nn._pooling import avg_pool, max_pool
from functrans.nn._recurrent import lstm_cell

__all__ = [
    "avg_pool",
    "batch_norm",
    "conv",
    "cross_entropy",
    "dropout",
    "gelu",
    "layer_norm",
    "log_softmax",
    "logsumexp",
    "lstm_cell",
    "max_pool",
    "one_hot",
    "relu",
    "sigmoid",
    "softmax",
    "softplus",
]
_publish(__name__)
