"""Deleting a job just as its process writes the result."""

import logging
import os

from app.jobs.child import _patiently
from app.jobs.storage import Storage
from app.settings import Settings

OUTCOME = {"state": "succeeded", "result": "result-1"}


def once_before(monkeypatch, name, action):
    """Runs `action` just before the next call of that function of `os`."""
    original = getattr(os, name)

    def interrupted(*arguments, **options):
        monkeypatch.setattr(os, name, original)
        action()
        return original(*arguments, **options)

    monkeypatch.setattr(os, name, interrupted)


def test_a_folder_that_goes_during_a_write_is_not_logged_as_an_outage(tmp_path, monkeypatch):
    storage, levels = Storage(Settings(data_dir=tmp_path)), []
    monkeypatch.setattr(logging.getLogger("labelfield"), "log", lambda level, *_, **__: levels.append(level))
    once_before(monkeypatch, "fsync", lambda: storage.remove("job"))
    _patiently(lambda: storage.put_result("job", OUTCOME, b"{}"))
    assert levels == [logging.INFO]


def test_a_result_that_arrives_during_the_removal_is_removed_too(tmp_path, monkeypatch):
    storage = Storage(Settings(data_dir=tmp_path))
    storage.put_result("job", OUTCOME, b"{}")
    once_before(monkeypatch, "rmdir", lambda: storage.put_result("job", OUTCOME, b"{}"))
    storage.remove("job")
    assert list(storage.folders()) == []
