from typing import Any as _Any

from scipy.linalg import *

def __getattr__(name: str) -> _Any: ...
