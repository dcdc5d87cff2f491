from typing import Any as _Any

from scipy.linalg.blas import *

def __getattr__(name: str) -> _Any: ...
