from typing import Any as _Any

from scipy.differentiate import *

def __getattr__(name: str) -> _Any: ...
