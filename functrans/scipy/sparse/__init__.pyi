from typing import Any as _Any

from scipy.sparse import *

def __getattr__(name: str) -> _Any: ...
