"""Python client for the Labelfield service."""

from labelfield_client.client import Client
from labelfield_client.errors import (
    Busy,
    Conflict,
    Forbidden,
    Invalid,
    JobFailed,
    LabelfieldError,
    NoResult,
    NotFinished,
    NotFound,
    ServiceError,
    TooLarge,
    Unauthorized,
    Unreachable,
    Unsupported,
)
from labelfield_client.fits import Fit, FitRow
from labelfield_client.jobs import Job, JobStatus
from labelfield_client.live import LiveModel
from labelfield_client.results import Best, Changed, Messages, Result, TraceRow

__all__ = [
    "Best",
    "Busy",
    "Changed",
    "Client",
    "Conflict",
    "Fit",
    "FitRow",
    "Forbidden",
    "Invalid",
    "Job",
    "JobFailed",
    "JobStatus",
    "LabelfieldError",
    "LiveModel",
    "Messages",
    "NoResult",
    "NotFinished",
    "NotFound",
    "Result",
    "ServiceError",
    "TooLarge",
    "TraceRow",
    "Unauthorized",
    "Unreachable",
    "Unsupported",
]
