from typing import Any as _Any

from scipy.ndimage import *

def __getattr__(name: str) -> _Any: ...
