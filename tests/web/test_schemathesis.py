"""Requests generated from the service's own schema get no 5xx, and no response outside that schema."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.servers import started

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "use_after_free",
    "ensure_resource_availability",
)


def test_schemathesis_finds_nothing(tmp_path):
    """`SCHEMATHESIS_OPTIONS` replaces the options that keep this run short."""
    options = os.environ.get("SCHEMATHESIS_OPTIONS", "--phases examples,fuzzing --max-examples 20 --seed 1")
    limits = {"LABELFIELD_MAX_SECONDS": "0.5", "LABELFIELD_MAX_JOB_SECONDS": "0.5", "LABELFIELD_MAX_MEMORY": "1GB"}
    with started("serve", tmp_path, **limits) as server:
        server.wait_for_jobs()
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        command += ["--checks", ",".join(CHECKS), "--suppress-health-check", "all", "--no-color", *options.split()]
        run = subprocess.run(command, cwd=tmp_path, env=os.environ | {"NO_PROXY": "*"}, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
        print(run.stdout)
        assert not server.logged("Fault")
