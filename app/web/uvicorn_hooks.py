"""The one place that builds on Uvicorn's classes, beyond its settings.

`tests/web/test_real_clients.py` and `tests/web/test_stopping.py` fail if Uvicorn changes what these rely on.
"""

import socket
from collections.abc import Callable

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class DecliningUpgrades(HttpToolsProtocol):
    """Serves a request that offers another protocol, such as `Upgrade: h2c`, as plain HTTP/1.1.

    Java's HTTP client and `curl --http2` make that offer. The parser takes everything after such a request's head for
    the new protocol, so Uvicorn would drop the body. Here the head is parsed again without the offer. Uvicorn's other
    parser, h11, has no such fault, but is much slower.
    """

    def _should_upgrade(self) -> bool:
        """Asked only where the parser saw an offer. True keeps Uvicorn from starting the request without its body."""
        return self.parser.get_method() != b"CONNECT"

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserError:
                return self.send_400_response("Invalid HTTP request received.")
            except httptools.HttpParserUpgrade as offer:
                if not self._should_upgrade():
                    return None
                end_of_head = offer.args[0]
                data = self._head_without_offer() + data[end_of_head:]
                self.parser = httptools.HttpRequestParser(self)

    def _head_without_offer(self) -> bytes:
        lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())]
        lines += [name + b": " + value for name, value in self.headers if name != b"upgrade"]
        return b"\r\n".join(lines) + b"\r\n\r\n"


class AnnouncingServer(uvicorn.Server):
    """Says when a stop begins. The lifespan hears of it only once every request has ended, too late to end them."""

    def __init__(self, config: uvicorn.Config, stopping: Callable[[], None], stopped: Callable[[], None]) -> None:
        super().__init__(config)
        self._on_stopping, self._on_stopped = stopping, stopped

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._on_stopping()
        await super().shutdown(sockets)
        self._on_stopped()
