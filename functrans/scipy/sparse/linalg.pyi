from typing import Any as _Any

from scipy.sparse.linalg import *

def __getattr__(name: str) -> _Any: ...
