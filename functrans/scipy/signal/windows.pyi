from typing import Any as _Any

from scipy.signal.windows import *

def __getattr__(name: str) -> _Any: ...
