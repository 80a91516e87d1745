"""Branch and bound by toulbar2, in a child process, one connected component after another."""

import contextlib
import importlib.util
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from solvers.algorithms.incumbent import Incumbent
from solvers.algorithms.proofs import toulbar2_child
from solvers.algorithms.proofs.rounding import RoundedModel
from solvers.model.traits import table_entries
from solvers.runtime.jit import I32

AVAILABLE = importlib.util.find_spec("pytoulbar2") is not None
# Table entries beyond which toulbar2 would spend the time reading, and its bytes for each.
MOST_ENTRIES = 10_000_000
_BYTES_PER_ENTRY, _BYTES_PER_TERM = 96, 2000
_BOUND = re.compile(r"(?:Optimality gap|Initial lower and upper bounds): \[(\d+),")


class Toulbar2:
    """Looks for labelings that beat an incumbent by more than `tolerance`. Starts at once; `close` ends it."""

    def __init__(self, best: Incumbent, tolerance: float) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="labelfield-")
        # -P keeps the script's own folder, and whatever lies there, off the import path.
        command = [sys.executable, "-P", toulbar2_child.__file__]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._labeling, self._news, self._listener = best.labeling.copy(), False, threading.Thread(target=self._listen)
        self._members: list[I32] = []
        self._tops: list[int] = []
        self._bounds: list[int] = []
        try:
            self._submit(best, tolerance)
        except BaseException:
            self.close()
            raise

    def _submit(self, best: Incumbent, tolerance: float) -> None:
        model = best.model
        terms = model.sites + model.edge_count + model.factor_count
        best.run.reserve(_BYTES_PER_ENTRY * table_entries(model) + _BYTES_PER_TERM * terms, "toulbar2")
        self._rounded = RoundedModel(best)
        paths: list[Path] = []
        for part in self._rounded.parts(tolerance):
            paths.append(Path(self._folder.name, f"{len(paths)}.cfn"))
            self._rounded.write(part, paths[-1])
            self._members.append(part.sites)
            self._tops.append(part.top)
            self._bounds.append(0)
        # The child may answer before it has read every path, so the listener must already be there.
        self._listener.start()
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError), self._process.stdin:
            self._process.stdin.write("".join(f"{path}\n" for path in paths))

    def _listen(self) -> None:
        assert self._process.stdout is not None
        part, lines = -1, iter(self._process.stdout)
        for line in lines:
            if line.startswith(toulbar2_child.START):
                part += 1
            elif not line.endswith("\n"):
                return
            elif line.startswith("New solution:"):
                labels = next(lines, "")
                if not labels.endswith("\n"):
                    return
                labeling = self._labeling.copy()
                labeling[self._members[part]] = labels.split()
                self._labeling, self._news, self._tops[part] = labeling, True, int(line.split()[2])
            elif line.startswith(toulbar2_child.FINISHED):
                self._bounds[part] = int(line.removeprefix(toulbar2_child.FINISHED).strip() or self._tops[part])
            elif found := _BOUND.match(line):
                self._bounds[part] = max(self._bounds[part], min(int(found[1]), self._tops[part]))

    @property
    def running(self) -> bool:
        return self._listener.is_alive()

    @property
    def bound(self) -> float:
        """Read it before `news`, which then holds the labeling that goes with it."""
        return self._rounded.real_bound(list(self._bounds))

    def news(self) -> I32 | None:
        """A labeling, if toulbar2 has found one since the last call."""
        if not self._news:
            return None
        self._news = False
        return self._labeling.copy()

    def close(self) -> None:
        self._process.kill()
        if self.running:
            self._listener.join()
        with contextlib.suppress(BrokenPipeError), self._process:
            self._folder.cleanup()
