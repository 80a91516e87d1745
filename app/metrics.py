"""What `/metrics` reports, beside the standard figures of a Python process."""

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600)

REQUEST_SECONDS = Histogram(
    "labelfield_request_seconds", "Requests, and the time they took", ("method", "route", "status"), buckets=_SECONDS
)
REQUESTS_SOLVING = Gauge("labelfield_requests_solving", "Requests that count against LABELFIELD_MAX_REQUESTS")
MEMORY_RESERVED = Gauge("labelfield_memory_reserved_bytes", "Estimated memory of the requests and jobs at work")
MEMORY_LIMIT = Gauge("labelfield_memory_limit_bytes", "LABELFIELD_MAX_MEMORY")
READY = Gauge("labelfield_ready", "1 once every kernel is compiled")
JOBS = Gauge("labelfield_jobs", "Unfinished jobs of all processes", ("state",))
JOBS_UP = Gauge("labelfield_jobs_up", "1 while the job database answers")
JOB_SECONDS = Histogram(
    "labelfield_job_seconds", "Jobs that this process ran, and the time they took", ("state",), buckets=_SECONDS
)
JOB_TAKEOVERS = Counter("labelfield_job_takeovers", "Jobs that this process queued again because their worker was gone")
LIVE_MODELS = Gauge("labelfield_live_models", "Live models that this process keeps")
LIVE_BYTES = Gauge("labelfield_live_model_bytes", "Their estimated memory, a part of labelfield_memory_reserved_bytes")
LIVE_DROPPED = Counter("labelfield_live_models_dropped", "Live models that were dropped unasked", ("reason",))
