"""HTTP calls with retries. Every call of the API may be repeated: a submission carries an idempotency key."""

import email.utils
import ipaddress
import itertools
import json
import os
import random
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import httpx

from labelfield_client.body import Body
from labelfield_client.errors import Unreachable, error_in, foreign_answer

_PASSING_STATUSES = {429, 502, 503, 504}
_PASSING_ERRORS = (httpx.NetworkError, httpx.RemoteProtocolError, httpx.ConnectTimeout)
# Seconds between attempts. Shorter pauses notice a service's return sooner, but load one that is already busy.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
# Asked to wait longer than this, the client reports the refusal instead.
_LONGEST_WAIT = 120.0
# For each attempt to connect. Longer would only delay the next attempt.
_CONNECT_SECONDS = 10.0


def open_http(url: str, api_key: str | None = None, timeout: float | None = None, **options: Any) -> httpx.Client:
    """An HTTP client for the service at `url`. The key defaults to LABELFIELD_API_KEY, and `options` are httpx's."""
    if not url.startswith(("http://", "https://")):
        raise ValueError("The service's URL must start with http:// or https://.")
    if "trust_env" not in options and _is_this_machine(httpx.URL(url).host):
        # httpx would send the call, and the key, to the environment's proxy, which cannot reach this machine.
        options["trust_env"] = False
        if url.startswith("https://") and options.get("verify", True) is True:
            options["verify"] = httpx.create_ssl_context()  # It still reads SSL_CERT_FILE.
    timeouts = httpx.Timeout(timeout, connect=min(timeout or _CONNECT_SECONDS, _CONNECT_SECONDS))
    http = httpx.Client(base_url=url, timeout=timeouts, **options)
    # A key read from a file ends in a line break, which httpx would refuse in a message that shows the key.
    if key := (api_key or os.environ.get("LABELFIELD_API_KEY", "")).strip():
        http.headers["Authorization"] = f"Bearer {key}"
    return http


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.removesuffix(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


class Connection:
    """A call that finds the service busy or away is tried `retries` more times."""

    def __init__(self, http: httpx.Client, retries: int) -> None:
        self.http, self._retries = http, retries

    def call(
        self,
        method: str,
        path: str,
        request: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> Any:
        content = None
        if request is not None:
            body = Body(request)
            content, headers = body.content, {**body.headers, **(headers or {})}
        return self._answer(self.http.build_request(method, path, content=content, headers=headers, params=params))

    def upload(self, path: str, parts: Mapping[str, bytes], headers: Mapping[str, str] | None = None) -> Any:
        """Posts a request that is already written out, as its named parts."""
        return self._answer(self.http.build_request("POST", path, files=parts, headers=headers))

    def _answer(self, request: httpx.Request) -> Any:
        response = self._send(request)
        try:
            return None if response.status_code == 204 else response.json()
        except ValueError:
            raise foreign_answer(response) from None

    def events(self, path: str) -> Iterator[tuple[str, Any]]:
        """The name and data of each server-sent event, without end: a stream that closes is opened again."""
        silent = 0  # streams in a row that brought nothing
        while silent <= self._retries:
            with closing(self._send(self.http.build_request("GET", path), stream=True)) as response:
                name, data = "", ""
                try:
                    for line in response.iter_lines():
                        silent = 0
                        key, _, value = line.partition(":")
                        if key == "event":
                            name = value.strip()
                        elif key == "data":
                            data += value
                        elif not line and data:
                            yield name, json.loads(data)
                            name, data = "", ""
                except httpx.TransportError:
                    pass
            time.sleep(_pause(silent))
            silent += 1
        raise self._unreachable("its stream of events keeps breaking off")

    def _send(self, request: httpx.Request, stream: bool = False) -> httpx.Response:
        for attempt in itertools.count():
            last = attempt >= self._retries
            try:
                response = self.http.send(request, stream=stream)
                if response.is_success:
                    break
                response.read()
            except httpx.TransportError as error:
                if last or not isinstance(error, _PASSING_ERRORS):
                    raise self._unreachable(str(error) or type(error).__name__) from error
                time.sleep(_pause(attempt))
                continue
            wait = _retry_after(response)
            if last or response.status_code not in _PASSING_STATUSES or wait > _LONGEST_WAIT:
                raise error_in(response)
            time.sleep(wait + _pause(attempt))
        return response

    def _unreachable(self, cause: str) -> Unreachable:
        url = self.http.base_url.copy_with(userinfo=b"")
        return Unreachable(f"No answer from {url}: {cause.rstrip('.')}. Is `labelfield serve` running there?")


def _pause(attempt: int) -> float:
    """Doubles with each attempt, and varies, so that clients that were refused together do not return together."""
    return min(_LONGEST_PAUSE, _FIRST_PAUSE * (1 << min(attempt, 10))) * random.uniform(0.5, 1)


def _retry_after(response: httpx.Response) -> float:
    """The header holds seconds or a date."""
    text = response.headers.get("Retry-After", "")
    if text.isdecimal():
        return float(text)
    date = email.utils.parsedate_tz(text)
    return 0.0 if date is None else max(0.0, email.utils.mktime_tz(date) - time.time())
