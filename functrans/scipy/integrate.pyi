from typing import Any as _Any

from scipy.integrate import *

def __getattr__(name: str) -> _Any: ...
