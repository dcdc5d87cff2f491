from typing import Any as _Any

from scipy.optimize import *

def __getattr__(name: str) -> _Any: ...
