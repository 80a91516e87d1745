"""A TCP relay between two loopback ports, which can go silent as a frozen server does."""

import select
import socket
import threading
from contextlib import contextmanager, suppress


class Relay:
    def __init__(self, port):
        self._target, self._flowing = ("127.0.0.1", port), threading.Event()
        self._flowing.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def silent(self):
        """Connections stay open and new ones are accepted, but no byte passes."""
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=[self._listener.accept()[0]], daemon=True).start()

    def _carry(self, caller):
        with suppress(OSError), caller, socket.create_connection(self._target) as server:
            other = {caller: server, server: caller}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for end in select.select(other, [], [])[0]:
                    self._flowing.wait()
                    if not (data := end.recv(1 << 16)):
                        return
                    other[end].sendall(data)
