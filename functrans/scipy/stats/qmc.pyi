from typing import Any as _Any

from scipy.stats.qmc import *

def __getattr__(name: str) -> _Any: ...
