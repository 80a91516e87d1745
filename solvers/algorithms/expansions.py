"""Expansion moves on an incumbent: each offers one label to every site, and a minimum cut decides which take it."""

import numpy as np

from solvers.algorithms.cuts import cut_memory
from solvers.algorithms.incumbent import Incumbent
from solvers.model.model import Model


def expansions_memory(model: Model) -> int:
    return cut_memory(model)


class Expansions:
    """The incumbent may be changed by other moves in between."""

    def __init__(self, best: Incumbent) -> None:
        self.best, self.work = best, 0
        self._seen, self._spent = best.labeling.copy(), np.zeros(best.model.labels, bool)

    @property
    def settled(self) -> bool:
        """Whether no expansion improves the labeling."""
        self._notice_changes()
        return bool(self._spent.all())

    def _notice_changes(self) -> None:
        if not np.array_equal(self._seen, self.best.labeling):
            self._seen[:], self._spent[:] = self.best.labeling, False

    def expand(self, label: int) -> int:
        """Returns how many sites changed."""
        self._notice_changes()
        if self._spent[label]:
            return 0
        best, model = self.best, self.best.model
        changed = best.take_best_mix(np.where(label < model.label_counts, np.int32(label), best.labeling), prune=True)
        self.work += 100 * model.edge_count + 20 * model.sites
        self._spent[label] = True
        return changed

    def cycle(self) -> int:
        return sum(self.expand(label) for label in range(self.best.model.labels))
