"""Settings, each read from the environment variable LABELFIELD_<NAME>."""

import os
import re
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Literal, Self

import psutil
from pydantic import BeforeValidator, ByteSize, Field, IPvAnyNetwork, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from solvers.runtime.machine import usable_memory

# The parser goes no deeper.
DEEPEST_JSON = 200
# Segments that need no escaping in a URL, a header or a page.
PATH_PREFIX = r"(/[A-Za-z0-9._~-]+)*"
# What the service and the process that starts jobs take before any request.
_IDLE_MEMORY = 512 << 20
# Of the rest, requests may reserve this share. More admits larger models, but leaves less for estimates that are low.
_MEMORY_SHARE = 0.7
# Even the smallest container gets enough for small models.
_LEAST_MEMORY = 64 << 20


def _default_memory() -> ByteSize:
    spare = usable_memory(psutil.virtual_memory().total) - _IDLE_MEMORY
    return ByteSize(max(_LEAST_MEMORY, int(_MEMORY_SHARE * spare)))


def _default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"), "labelfield")


def _split(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="LABELFIELD_", env_ignore_empty=True, frozen=True, allow_inf_nan=False)

    max_body_size: ByteSize = Field(ByteSize(2 << 30), description="A body or a part, as sent and once inflated")
    max_json_size: ByteSize = Field(ByteSize(64 << 20), description="A JSON body or `request` part")
    max_json_depth: int = Field(DEEPEST_JSON, ge=1, le=DEEPEST_JSON, description="Levels of nesting in the JSON")
    max_parts: int = Field(10_000, gt=0, description="Parts of a multipart request")
    max_batch_items: int = Field(100_000, gt=0, description="Items of a batch")
    max_seconds: float = Field(3600, gt=0, description="`stop.seconds` of a request that is answered at once")
    max_job_seconds: float = Field(7 * 86_400, gt=0, description="`stop.seconds` of a job")
    max_memory: ByteSize = Field(
        default_factory=_default_memory, description="Estimated memory of all requests and jobs in this process"
    )
    max_requests: int = Field(256, gt=0, description="Requests that this process is solving, or is about to")
    max_queued_jobs: int = Field(100_000, gt=0, description="Jobs that wait for a worker")
    upload_timeout: float = Field(60, gt=0, description="Seconds that each 256 KiB of a body or an answer may take")

    api_keys: Annotated[tuple[SecretStr, ...], NoDecode, BeforeValidator(_split)] = ()
    auth: bool = Field(True, description="`off` serves a public address without keys")
    allowed_hosts: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)] = ()
    path_prefix: str = Field("", description="The path under which a proxy serves this service")
    trusted_proxies: Annotated[tuple[IPvAnyNetwork, ...], NoDecode, BeforeValidator(_split)] = Field(
        (ip_network("127.0.0.0/8"), ip_network("::1")), description="Peers whose `X-Forwarded-` headers are read"
    )

    data_dir: Path = Field(default_factory=_default_data_dir)
    database_url: SecretStr | None = None
    database_timeout: float = Field(5, gt=0, description="Seconds that Postgres may take to answer")
    storage_url: str | None = None
    job_slots: int = Field(2, ge=0, description="Jobs that this process runs at once; with 0 it only takes them in")
    job_retention: float = Field(7 * 86_400, gt=0, description="Seconds that a finished job is kept")
    job_takeover: float = Field(8, ge=1, description="Seconds without a heartbeat, after which a job starts again")
    live_idle: float = Field(900, gt=0, description="Seconds that a live model is kept without a call")

    grace: float = Field(5, ge=0, description="Seconds that work may go on after the signal to stop")
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"

    @field_validator("path_prefix")
    @classmethod
    def _is_plain_path(cls, prefix: str) -> str:
        prefix = prefix.rstrip("/")
        if not re.fullmatch(PATH_PREFIX, prefix):
            raise ValueError("it must be a path such as /labelfield, of letters, digits and . _ ~ -")
        return prefix

    @field_validator("database_url")
    @classmethod
    def _is_postgres(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("postgres://", "postgresql://")):
            raise ValueError("it must be postgresql://user:password@host/database, or unset for SQLite")
        return url

    @field_validator("storage_url")
    @classmethod
    def _is_s3_or_folder(cls, url: str | None) -> str | None:
        if url and "://" in url and not url.startswith(("s3://", "file:///")):
            raise ValueError("it must be s3://bucket/prefix, file:///folder or the path of a folder")
        return url

    @model_validator(mode="after")
    def _keys_are_meant(self) -> Self:
        if self.api_keys and not self.auth:
            raise ValueError("LABELFIELD_AUTH=off contradicts LABELFIELD_API_KEYS: unset one of them")
        return self
