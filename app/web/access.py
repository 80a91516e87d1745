"""Who may call: API keys, or on a service without keys, the `Host` and `Origin` headers."""

import functools
import hashlib
import ipaddress
import logging
import os
import secrets
from collections.abc import Mapping
from urllib.parse import urlsplit

from pydantic import SecretStr

from app.errors import Forbidden, Unauthorized
from app.settings import Settings

ANYONE = "anyone"
NEEDS_KEY = ("/v1", "/metrics")

_log = logging.getLogger("labelfield")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _digest(key: bytes) -> str:
    return hashlib.sha256(b"labelfield:" + key).hexdigest()[:32]


def _name_and_port(url: bytes) -> tuple[str, int | None]:
    try:
        parts = urlsplit(url.decode("latin-1"))
        return parts.hostname or "", parts.port
    except ValueError:
        return "", None


class Access:
    """In its methods, `forwarded_host` is the `Host` that the caller sent to a trusted proxy."""

    def __init__(self, settings: Settings) -> None:
        self._owners = {_digest(key.get_secret_value().encode()) for key in settings.api_keys}
        self._allowed = {_name_and_port(b"//" + host.encode())[0] for host in settings.allowed_hosts} - {""}
        self._any_host = not settings.auth
        # Parsing the headers anew would cost a tiny solve a tenth of its time, and few different ones ever come.
        self._foreign_header = functools.lru_cache(64)(self._find_foreign_header)

    def owner(self, path: str, headers: Mapping[bytes, bytes], forwarded_host: bytes | None = None) -> str | None:
        """Whose jobs the caller sees, or None on a route that needs no key. Raises to refuse the request."""
        if not self._owners:
            if header := self._foreign_header(headers.get(b"host", b""), forwarded_host, headers.get(b"origin")):
                cure = "Set LABELFIELD_API_KEYS, or list the name in LABELFIELD_ALLOWED_HOSTS."
                raise Forbidden(f"This service has no keys, so it refuses a foreign {header} header. {cure}")
            return ANYONE
        if not path.startswith(NEEDS_KEY):
            return None
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        # Comparing digests tells nothing about a key through its timing.
        owner = _digest(key.strip())
        if scheme.lower() != b"bearer" or owner not in self._owners:
            raise Unauthorized("Send a valid API key in the header `Authorization: Bearer KEY`.")
        return owner

    def allows_page(self, origin: bytes, host: bytes) -> bool:
        """Whether a web page from `origin` may call the service at `host`: it is the service's own, or is listed."""
        name, port = _name_and_port(b"//" + host)
        page_name, page_port = _name_and_port(origin)
        if not page_name:
            return False
        same_machine = page_name == name or (is_loopback(page_name) and is_loopback(name))
        return (same_machine and page_port == port) or page_name in self._allowed

    def _find_foreign_header(self, host: bytes, forwarded_host: bytes | None, origin: bytes | None) -> str | None:
        """A web page must not reach the service: not from its own origin, nor by pointing its name at this machine."""
        name, _ = _name_and_port(b"//" + host)
        if not (self._any_host or is_loopback(name) or name in self._allowed):
            return "Host"
        if origin is None or self.allows_page(origin, host):
            return None
        # Where names are checked, the forwarded one must be listed too, and then its pages have just been allowed.
        if self._any_host and forwarded_host and self.allows_page(origin, forwarded_host):
            return None
        return "Origin"


def guarded(settings: Settings, host: str) -> Settings:
    """The settings for serving `host`. If that is public and nothing was decided, they get a key, which is printed."""
    if settings.api_keys or not settings.auth or is_loopback(host):
        return settings
    key, path = secrets.token_urlsafe(24), settings.data_dir / "api-key"
    try:
        # Jobs belong to their key, so it must outlast a restart.
        settings.data_dir.mkdir(0o700, parents=True, exist_ok=True)
        with open(path, "a+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.seek(0)
            if kept := file.read().strip():
                key = kept
            else:
                file.write(key)
    except OSError as error:
        _log.warning("The API key cannot be kept, so the next start makes another: %s", error)
    print(f"LABELFIELD_API_KEYS is not set, so this service made its own.\nAPI key: {key}", flush=True)
    return settings.model_copy(update={"api_keys": (SecretStr(key),)})
