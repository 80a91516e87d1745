"""What `app.jobs.dbos_hooks` assumes of DBOS, against DBOS itself."""

import logging
import threading

import pytest
import sqlalchemy as sa
from dbos import DBOS, DBOSClient
from dbos._error import DBOSRecoveryError

from app.jobs.dbos_hooks import count_unfinished, is_news, listen_with_own_slots
from tests.support.servers import eventually


@pytest.fixture
def dbos_log():
    records, logger = [], logging.getLogger("dbos")
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: records.append((record, is_news(record)))
    logger.addHandler(handler)
    yield records
    logger.removeHandler(handler)


def test_slots_counts_and_the_log_filter(tmp_path, dbos_log):
    url, may_end, started = f"sqlite:///{tmp_path}/jobs.sqlite", threading.Event(), []
    dbos = DBOS(config={"name": "test", "system_database_url": url, "application_version": "1"})

    @DBOS.workflow(name="wait")
    def wait():
        started.append(DBOS.workflow_id)
        may_end.wait()

    listen_with_own_slots(dbos, "queue", slots=2, poll_seconds=0.01)
    DBOS.launch()
    engine = sa.create_engine(url)
    try:
        client = DBOSClient(system_database_engine=engine, application_name="test")
        # What another worker may have stored counts for nothing.
        client.register_queue("queue", worker_concurrency=5)
        jobs = [client.enqueue({"workflow_name": "wait", "queue_name": "queue"}).workflow_id for _ in range(3)]
        eventually(lambda: count_unfinished(engine) == {"PENDING": 2, "ENQUEUED": 1}, 10)
        # A workflow is PENDING from when it is claimed, a little before it starts.
        eventually(lambda: len(started) == 2, 10)

        dbos_log.clear()
        cancelled, deleted = (job for job in jobs if DBOS.get_workflow_status(job).status == "PENDING")
        client.cancel_workflow(cancelled)
        client.delete_workflow(deleted)
        may_end.set()
        eventually(lambda: len(dbos_log) >= 4, 10)
        assert [record.getMessage() for record, shown in dbos_log if shown] == []

        unstarted = DBOSRecoveryError(deleted, "Workflow status not found")
        logging.getLogger("dbos").error(f"Error executing workflow {deleted}: {unstarted}")
        assert not dbos_log[-1][1]

        logging.getLogger("dbos").warning("Something else")
        assert dbos_log[-1][1]
    finally:
        may_end.set()
        DBOS.destroy(destroy_registry=True)
