"""Connections to Postgres that notice when it goes silent, as behind a failed network or on a frozen machine.

The driver alone would wait for ever. The server's own timeouts cannot help, and TCP's see nothing wrong with a frozen
server or pooler. `tests/jobs/test_outages.py` fails if psycopg stops calling the method that is overridden here.
"""

import math
import threading
import time
from collections.abc import Callable
from typing import Any

import psycopg
import sqlalchemy as sa

# Between two attempts of an engine that waits for the database. Shorter would resume sooner, at more traffic.
_RECONNECT_SECONDS = 0.5


class _TimedConnection(psycopg.Connection[Any]):
    """Gives up on a statement that gets no answer in time, and closes, so that the pool replaces it."""

    connector: "_Connector"

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        started = time.monotonic()
        try:
            return super().wait(gen, *arguments, **(options | {"timeout": self.connector.timeout}))
        except psycopg.OperationalError:
            if time.monotonic() - started < self.connector.timeout:
                raise
            self.connector.silent = True
            self.pgconn.finish()
            raise psycopg.OperationalError(f"no answer came in {self.connector.timeout:g} seconds") from None


class _Connector:
    """Opens an engine's connections. While the database is silent one caller tries it, and the others fail at once."""

    def __init__(self, timeout: float) -> None:
        self.timeout, self.silent = timeout, False
        self._trying = threading.Lock()

    def connect(self, options: dict[str, Any]) -> _TimedConnection:
        if not self.silent:
            return self._open(options)
        if not self._trying.acquire(blocking=False):
            raise psycopg.OperationalError("it has stopped answering")
        try:
            return self._open(options)
        finally:
            self._trying.release()

    def connect_when_back(self, options: dict[str, Any]) -> _TimedConnection:
        while True:
            try:
                return self._open(options)
            except psycopg.OperationalError:
                time.sleep(_RECONNECT_SECONDS)

    def _open(self, options: dict[str, Any]) -> _TimedConnection:
        try:
            connection = _TimedConnection.connect(**options)
        except psycopg.OperationalError as error:
            self.silent = isinstance(error, psycopg.errors.ConnectionTimeout)
            raise
        connection.connector, self.silent = self, False
        # A connection that is cut in a transaction keeps its locks until the server ends it.
        connection.execute(f"SET idle_in_transaction_session_timeout = {math.ceil(2000 * self.timeout)}")
        connection.commit()
        return connection


def postgres_engine(url: str, timeout: float, waits_out_outages: bool) -> sa.Engine:
    """Each statement gets `timeout` seconds. In an outage, asking for a connection fails, or waits for its end."""
    address = sa.make_url(url).set(drivername="postgresql+psycopg")
    engine = sa.create_engine(address, pool_pre_ping=True, pool_timeout=None if waits_out_outages else timeout)
    connector = _Connector(timeout)
    connect: Callable[[dict[str, Any]], Any] = connector.connect_when_back if waits_out_outages else connector.connect
    sa.event.listen(engine, "do_connect", lambda dialect, record, arguments, options: connect(options))
    return engine
