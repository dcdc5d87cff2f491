from typing import Any as _Any

from scipy.linalg.lapack import *

def __getattr__(name: str) -> _Any: ...
