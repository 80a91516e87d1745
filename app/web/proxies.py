"""Running behind a reverse proxy: the path prefix and the host name under which callers know the service.

The service never writes a scheme or a host into a response, so it has no use for `X-Forwarded-Proto`.
"""

import ipaddress
import re
from collections.abc import Mapping

from starlette.types import Scope

from app.settings import PATH_PREFIX, Settings


class Proxies:
    def __init__(self, settings: Settings) -> None:
        self._prefix, self._trusted = settings.path_prefix, settings.trusted_proxies

    def apply_prefix(self, scope: Scope, headers: Mapping[bytes, bytes]) -> str:
        """Returns the request's path without the prefix, whether or not the proxy has removed it.

        The scope is left as ASGI wants it: the prefix is its `root_path`, and its `path` starts with that.
        """
        path: str = scope["path"]
        prefix = self._prefix or self._forwarded_prefix(scope, headers)
        if not prefix:
            return path
        if path == prefix or path.startswith(prefix + "/"):
            path = path.removeprefix(prefix)
        scope["root_path"], scope["path"] = prefix, prefix + path
        return path

    def forwarded_host(self, scope: Scope, headers: Mapping[bytes, bytes]) -> bytes | None:
        """The `Host` that the caller sent to the first proxy, if a trusted one passes it on."""
        hosts = headers.get(b"x-forwarded-host")
        if hosts is None or not self._is_trusted(scope):
            return None
        return hosts.partition(b",")[0].strip()

    def _forwarded_prefix(self, scope: Scope, headers: Mapping[bytes, bytes]) -> str:
        header = headers.get(b"x-forwarded-prefix")
        if header is None or not self._is_trusted(scope):
            return ""
        prefix = header.decode("latin-1").rstrip("/")
        # It is written into the page of the docs and into `Location`.
        return prefix if re.fullmatch(PATH_PREFIX, prefix) else ""

    def _is_trusted(self, scope: Scope) -> bool:
        if not scope.get("client"):
            return False
        peer = ipaddress.ip_address(scope["client"][0])
        return any(peer in network for network in self._trusted)
