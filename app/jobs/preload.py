"""Imported by the fork server alone, so that every job's process starts with this done."""

import gc
import importlib
import os
import signal

# A terminal or a service manager signals every process of the service, but it is for the worker to end its jobs.
signal.signal(signal.SIGTERM, lambda number, frame: None)
signal.signal(signal.SIGINT, lambda number, frame: None)
# Requests that someone is waiting for come before jobs.
os.nice(5)
importlib.import_module("app.cli.main")
importlib.import_module("app.jobs.child")
importlib.import_module("solvers.runtime.compiler").compile_kernels()
# Or each job's first collection would write to, and so copy, every page of these objects.
gc.freeze()
