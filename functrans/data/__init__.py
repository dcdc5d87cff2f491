"""Data sets that are visited one batch at a time, here or on an executor's workers."""

from functrans._src.usercode import publish as _publish
from functrans.data._batches import Batches, Weighted, batches, weighted
from functrans.data._mean import mean_over
from functrans.data._stream import Stream, stream

__all__ = ["Batches", "Stream", "Weighted", "batches", "mean_over", "stream", "weighted"]
_publish(__name__)
