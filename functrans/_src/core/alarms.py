"""How running code says that it has met a tie. Whoever cares compares `ALARMS.count` before and after."""

import contextlib
import threading
from collections.abc import Hashable, Iterator


class _Alarms(threading.local):
    count = 0
    labels: set[Hashable] | None = None

    def ring(self, label: Hashable = None) -> None:
        self.count += 1
        if self.labels is not None:
            self.labels.add(label)


ALARMS = _Alarms()


@contextlib.contextmanager
def listening() -> Iterator[set[Hashable]]:
    """Collect the labels of the alarms that ring inside, which nothing outside hears."""
    before = ALARMS.count, ALARMS.labels
    labels: set[Hashable] = set()
    ALARMS.labels = labels
    try:
        yield labels
    finally:
        ALARMS.count, ALARMS.labels = before
