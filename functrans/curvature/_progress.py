"""Progress bars for long runs."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from functrans.errors import missing_extra

# A run that ends sooner than this many seconds shows no bar unless one was asked for.
_PATIENCE = 2.0


class Bar(Protocol):
    def update(self, n: int = 1) -> object: ...


class _Silent:
    def update(self, n: int = 1) -> None:
        pass


def _someone_is_watching() -> bool:
    """Whether output goes to a terminal or a notebook, and not to a log."""
    ipython = sys.modules.get("IPython")
    if ipython is not None and hasattr(ipython.get_ipython(), "kernel"):
        return True
    isatty = getattr(sys.stderr, "isatty", None)
    return isatty is not None and bool(isatty())


@contextmanager
def progress_bar(wanted: bool | None, total: int | None, description: str) -> Iterator[Bar]:
    """A bar that counts products: always, never, or for None where tqdm is installed and a person watches."""
    if not (_someone_is_watching() if wanted is None else wanted):
        yield _Silent()
        return
    try:
        from tqdm import tqdm
    except ImportError:
        if wanted:
            raise missing_extra("progress=True", "tqdm", "progress") from None
        yield _Silent()
        return
    delay = 0.0 if wanted else _PATIENCE
    with tqdm(total=total, desc=description, unit=" products", delay=delay, leave=bool(wanted)) as bar:
        yield bar
