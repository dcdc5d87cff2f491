from typing import Any as _Any

from scipy.signal import *

def __getattr__(name: str) -> _Any: ...
