from typing import Any as _Any

from scipy.constants import *

def __getattr__(name: str) -> _Any: ...
