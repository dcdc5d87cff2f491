"""The primitives that hold Programs."""

from functrans._src.control.call import call_primitive as call_primitive
from functrans._src.control.custom import (
    CustomRule as CustomRule,
    custom_call as custom_call,
    custom_linear as custom_linear,
)
from functrans._src.control.linear_solve import System as System, linear_solve as linear_solve
from functrans._src.control.recompute import recompute as recompute
from functrans._src.control.scan import scan_p as scan_p
from functrans._src.control.switch import switch_p as switch_p
from functrans._src.control.while_loop import while_p as while_p
