from typing import Any as _Any

from scipy.spatial import *

def __getattr__(name: str) -> _Any: ...
