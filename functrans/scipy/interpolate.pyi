from typing import Any as _Any

from scipy.interpolate import *

def __getattr__(name: str) -> _Any: ...
