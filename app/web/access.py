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


def _place(url: bytes) -> tuple[str, int | None]:
    try:
        parts = urlsplit(url.decode("latin-1"))
        return parts.hostname or "", parts.port
    except ValueError:
        return "", None


class Access:
    def __init__(self, settings: Settings) -> None:
        self._owners = {_digest(key.get_secret_value().encode()) for key in settings.api_keys}
        self._allowed = {_place(b"//" + host.encode())[0] for host in settings.allowed_hosts} - {""}
        self._any_host = not settings.auth
        self._objection = functools.lru_cache(64)(self._foreign_header)

    def owner(self, path: str, headers: Mapping[bytes, bytes]) -> str | None:
        """Whose jobs the caller sees, or None on a route that needs no key. Raises to refuse the request."""
        if not self._owners:
            if header := self._objection(headers.get(b"host", b""), headers.get(b"origin")):
                cure = "Set LABELFIELD_API_KEYS, or list the name in LABELFIELD_ALLOWED_HOSTS."
                raise Forbidden(f"This service has no keys, so it refuses a foreign {header} header. {cure}")
            return ANYONE
        if not path.startswith(NEEDS_KEY):
            return None
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        # Comparing digests tells nothing about a key through its timing.
        if scheme.lower() != b"bearer" or (owner := _digest(key.strip())) not in self._owners:
            raise Unauthorized("Send a valid API key in the header `Authorization: Bearer KEY`.")
        return owner

    def _foreign_header(self, host: bytes, origin: bytes | None) -> str | None:
        """A web page must not reach the service: not from its own origin, nor by pointing its name at this machine."""
        name, port = _place(b"//" + host)
        if not (self._any_host or is_loopback(name) or name in self._allowed):
            return "Host"
        if origin is None:
            return None
        page, page_port = _place(origin)
        same = bool(page) and page_port == port and (page == name or (is_loopback(page) and is_loopback(name)))
        return None if same or page in self._allowed else "Origin"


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
