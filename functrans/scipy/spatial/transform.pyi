from typing import Any as _Any

from scipy.spatial.transform import *

def __getattr__(name: str) -> _Any: ...
