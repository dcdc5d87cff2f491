from typing import Any as _Any

from scipy.fft import *

def __getattr__(name: str) -> _Any: ...
