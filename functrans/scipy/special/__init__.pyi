from typing import Any as _Any

from scipy.special import *

def __getattr__(name: str) -> _Any: ...
