"""The primitives that hold Programs."""

from functrans._src.control.call import call_primitive
from functrans._src.control.custom import CustomRule, custom_call, custom_linear
from functrans._src.control.recompute import recompute
from functrans._src.control.scan import scan_p
from functrans._src.control.switch import switch_p
from functrans._src.control.while_loop import while_p

__all__ = [
    "CustomRule",
    "call_primitive",
    "custom_call",
    "custom_linear",
    "recompute",
    "scan_p",
    "switch_p",
    "while_p",
]
