from typing import Any as _Any

from scipy.cluster.hierarchy import *

def __getattr__(name: str) -> _Any: ...
