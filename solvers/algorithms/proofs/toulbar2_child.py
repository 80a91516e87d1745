"""The process that runs toulbar2, which keeps global state and cannot be interrupted from Python.

It reads the paths of problem files from its standard input, one a line, and answers each with `START`, toulbar2's own
log, and `FINISHED` with the optimum if one lies below the upper bound. It runs as a script and imports nothing of the
service.
"""

import contextlib
import ctypes
import signal
import sys

START, FINISHED = "labelfield start", "labelfield finished"
_SET_PARENT_DEATH_SIGNAL = 1


def main() -> None:
    import pytoulbar2

    # It must not outlive a parent that was killed. Where the kernel cannot see to that, its next line of output does.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    for line in sys.stdin:
        print(START, flush=True)
        problem, found = pytoulbar2.CFN(verbose=0), None
        # A contradiction means that nothing lies below the upper bound.
        with contextlib.suppress(problem.Contradiction):
            problem.Read(line.rstrip("\n"))
            found = problem.Solve(showSolutions=1)
        print(f"\n{FINISHED} {round(found[1]) if found else ''}", flush=True)


if __name__ == "__main__":
    main()
