"""The launcher: a process that holds the loaded kernels, so that each job's process is forked from it in milliseconds.

Its worker talks to it over an inherited socket. The fork server of `multiprocessing` listens in the temporary folder
instead, and is lost for good once a cleaner empties that. Each message is one number:

    unasked, once               the launcher is ready
    START, with two pipes       it forks a job's process, and answers with the process id
    a process id                it ends that process, and answers with the exit code
"""

import gc
import os
import signal
import socket
import struct
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

NUMBER = struct.Struct("q")
START = 0
# Requests that someone is waiting for come before jobs. Much more would starve jobs on a busy machine.
_NICENESS = 5

Job = Callable[[Connection, Connection], None]


def _fork(job: Job, worker: socket.socket, pipes: list[int]) -> int:
    pid = os.fork()
    if pid:
        for pipe in pipes:
            os.close(pipe)
        return pid
    try:
        worker.close()
        # As a group, it and any process that a solver starts can be ended together.
        os.setsid()
        os.nice(_NICENESS)
        job(Connection(pipes[0]), Connection(pipes[1]))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _end(pid: int) -> int:
    """Ends a job's process, which may not have made its group yet, and any that it has started."""
    for kill in (os.kill, os.killpg):
        with suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)
    _, status = os.waitpid(pid, 0)
    return os.waitstatus_to_exitcode(status)


def _serve(worker: socket.socket) -> None:
    # A service manager signals every process of the service, but it is for the worker to end its jobs.
    signal.signal(signal.SIGTERM, lambda number, frame: None)
    signal.signal(signal.SIGINT, lambda number, frame: None)
    from app.jobs.child import run_job
    from app.settings import Settings
    from solvers.runtime.compiler import compile_kernels
    from solvers.runtime.heap import keep_freed_memory

    keep_freed_memory(Settings().max_memory)
    compile_kernels()
    # Or each job's first collection would write to, and so copy, every page of these objects.
    gc.freeze()
    with suppress(ConnectionError):  # The worker has gone.
        worker.sendall(NUMBER.pack(0))
        while True:
            message, pipes, _, _ = socket.recv_fds(worker, NUMBER.size, 2)
            if not message:
                return
            (wish,) = NUMBER.unpack(message)
            worker.sendall(NUMBER.pack(_fork(run_job, worker, pipes) if wish == START else _end(wish)))


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
