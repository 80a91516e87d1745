"""The trace of a run, thinned as it grows."""

from typing import Any

from solvers.engine.progress import Progress

MOST_ROWS = 1000
_REAL_COLUMNS = {"energy", "stability", "temperature"}

Row = dict[str, Any]


class Trace:
    """Keeps the first row, the last, and every `stride`-th between them. The stride doubles when they get too many."""

    def __init__(self) -> None:
        self._kept: list[Row] = []
        self._stride = 1
        self._seen = 0
        self.last: Row | None = None

    def add(self, progress: Progress, lower_bound: float | None, seconds: float) -> None:
        shared: Row = {"seconds": seconds}
        if lower_bound is not None:
            shared["lower_bound"] = lower_bound
        if progress.method:
            shared["method"] = progress.method
        log, first = progress.log, self._seen
        self._seen += len(log.rows) if log else 1
        while self._seen - 1 > (MOST_ROWS - 1) * self._stride:
            self._kept, self._stride = self._kept[::2], 2 * self._stride
        if log is None:
            self.last = {
                "iteration": progress.iteration,
                "energy": progress.energy,
                **shared,
                **(progress.details or {}),
            }
            if first % self._stride == 0:
                self._kept.append(self.last)
            return
        count = len(log.rows)
        positions = [*range(-first % self._stride, count - 1, self._stride), count - 1]
        columns = [[progress.iteration - count + 1 + position for position in positions]]
        for name, values in zip(log.columns, log.rows[positions].T, strict=True):
            columns.append((values if name in _REAL_COLUMNS else values.astype(int)).tolist())
        names = ("iteration", *log.columns)
        rows = [dict(zip(names, values, strict=True), **shared) for values in zip(*columns, strict=True)]
        self.last = rows[-1]
        self._kept += rows if (self._seen - 1) % self._stride == 0 else rows[:-1]

    def rows(self) -> list[Row]:
        return self._kept if self.last is None or self._kept[-1] is self.last else [*self._kept, self.last]
