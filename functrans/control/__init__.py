"""The primitives that hold Programs."""

from functrans.control.call import call_primitive
from functrans.control.recompute import recompute

__all__ = ["call_primitive", "recompute"]
