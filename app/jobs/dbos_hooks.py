"""The one place that goes beyond DBOS's documented interface. `tests/jobs/test_dbos_hooks.py` fails if DBOS changes."""

import logging
from collections import Counter

import sqlalchemy as sa
from dbos import DBOS
from dbos import error as dbos_error


def listen_with_own_slots(dbos: DBOS, queue: str, slots: int, poll_seconds: float) -> None:
    """Has this process run up to `slots` of the queue's workflows at once. Call it before the launch.

    `register_queue` would keep the limit in the database, one for all workers. This keeps it in memory, as DBOS does
    for its own queues.
    """
    dbos._registry._register_internal_queue(queue, worker_concurrency=slots, polling_interval_sec=poll_seconds)
    DBOS.listen_queues([queue])


def count_unfinished(engine: sa.Engine) -> Counter[str]:
    """The number of workflows that are ENQUEUED and PENDING, read from DBOS's table. DBOS could only list them."""
    table = "workflow_status" if engine.dialect.name == "sqlite" else "dbos.workflow_status"
    query = f"SELECT status, count(*) FROM {table} WHERE status IN ('ENQUEUED', 'PENDING') GROUP BY status"
    with engine.connect() as connection:
        return Counter({row[0]: row[1] for row in connection.exec_driver_sql(query)})


def is_news(record: logging.LogRecord) -> bool:
    """A filter for DBOS's log. It complains when a job is cancelled or deleted under it, which callers may do."""
    taken_away = (dbos_error.DBOSNonExistentWorkflowError, dbos_error.DBOSAwaitedWorkflowCancelledError)
    if record.exc_info and isinstance(record.exc_info[1], taken_away):
        return False
    # The job was deleted between being claimed and starting.
    if record.getMessage().endswith("Workflow status not found"):
        return False
    # Within a workflow it warns only of that, and of an outage, which the ledger logs too.
    return record.levelno != logging.WARNING or DBOS.workflow_id is None
