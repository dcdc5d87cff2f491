from typing import Any as _Any

from scipy.stats import *

def __getattr__(name: str) -> _Any: ...
