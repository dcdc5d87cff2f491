from typing import Any as _Any

from scipy.io.wavfile import *

def __getattr__(name: str) -> _Any: ...
