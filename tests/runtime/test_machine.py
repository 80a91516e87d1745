"""A container's limits, read from copies of the files that Linux shows in one."""

import os

import pytest

from solvers.runtime.machine import usable_cores, usable_memory

VERSION_1 = "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n1:name=systemd:/docker/abc\n0::/\n"


def machine(root, groups, files):
    for name, content in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": c for n, c in files.items()}}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}".rstrip() + "\n")
    return root


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "12800000 100000"}, 64),
        ("0::/pod/box", {"pod/cpu.max": "400000 100000", "pod/box/cpu.max": "max 100000"}, 4),
        (VERSION_1, {"cpu/cpu.cfs_quota_us": 150000, "cpu/cpu.cfs_period_us": 50000}, 3),
        (VERSION_1, {"cpu/docker/abc/cpu.cfs_quota_us": -1, "cpu/docker/abc/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_cores_follow_the_quota(tmp_path, monkeypatch, groups, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    assert usable_cores(machine(tmp_path, groups, files)) == cores


@pytest.mark.parametrize(
    ("groups", "files", "memory"),
    [
        ("0::/", {"memory.max": 1000}, 1000),
        ("0::/", {"memory.max": "max"}, 9000),
        (VERSION_1, {"memory/memory.limit_in_bytes": 2000}, 2000),
        (VERSION_1, {"memory/memory.limit_in_bytes": 9223372036854771712}, 9000),
    ],
)
def test_memory_follows_the_limit(tmp_path, groups, files, memory):
    assert usable_memory(9000, machine(tmp_path, groups, files)) == memory


def test_a_system_without_control_groups(tmp_path):
    assert usable_memory(9000, tmp_path) == 9000
    assert 1 <= usable_cores(tmp_path) <= os.cpu_count()
