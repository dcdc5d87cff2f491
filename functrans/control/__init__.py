"""The primitives that hold Programs."""

from functrans.control.call import call_primitive
from functrans.control.custom import CustomRule, custom_call, custom_linear
from functrans.control.recompute import recompute
from functrans.control.scan import scan_p
from functrans.control.switch import switch_p
from functrans.control.while_loop import while_p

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
