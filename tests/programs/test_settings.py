"""The library's environment variables and messages."""

from __future__ import annotations

from pathlib import Path

import pytest
from sandbox import Sandbox


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PINBELL_PATHS", "teleported"),
        ("PINBELL_PATHS", "mapped,coped"),
        ("PINBELL_MODULE", "maybe"),
        ("PINBELL_MAP_FILES", "2"),
        ("PINBELL_LOG", "loud"),
        ("PINBELL_DIR", "/dev/null/peers"),
    ],
)
def test_invalid_value_error_names_variable(sandbox: Sandbox, name: str, value: str) -> None:
    result = sandbox.run("pinbell", "run", "ibv_devinfo", status=None, **{name: value})
    assert result.returncode > 0
    assert name in result.stderr


@pytest.mark.skipif(Path("/dev/pinbell").exists(), reason="the module is loaded")
def test_requiring_an_absent_module_fails(sandbox: Sandbox) -> None:
    program = sandbox.compile("transfer.c")
    result = sandbox.run("pinbell", "run", program, status=1, PINBELL_MODULE="require")
    assert "PINBELL_MODULE" in result.stderr


def test_dma_buf_probe_logs_nothing(sandbox: Sandbox) -> None:
    program = sandbox.compile("transfer.c")
    assert not sandbox.run("pinbell", "run", program, PINBELL_MODULE="off").stderr


def test_slow_path_warning_is_logged_once(sandbox: Sandbox) -> None:
    command = ("pinbell", "run", sandbox.compile("transfer.c", "-O2", "-DROUND_COUNT=5000"))
    lines = sandbox.run(*command, PINBELL_MODULE="off").stderr.splitlines()
    assert len(lines) == 2, lines
    assert all(line.startswith("pinbell: ") and "pinbell_alloc" in line for line in lines), lines


def test_log_level_off_suppresses_warnings(sandbox: Sandbox) -> None:
    program = sandbox.compile("transfer.c", "-O2", "-DROUND_COUNT=5000")
    assert not sandbox.run("pinbell", "run", program, PINBELL_LOG="off").stderr


def test_failed_request_logs_one_line(sandbox: Sandbox) -> None:
    faults = str(sandbox.compile("faults.c", "-shared", "-fPIC"))
    command = ("pinbell", "run", "pinbell_copybw", "--memory", "library", "--size", "4k")
    stderr = sandbox.run(*command, status=1, LD_PRELOAD=faults, FAULT="bad-key").stderr
    lines = [line for line in stderr.splitlines() if line.startswith("pinbell: ")]
    assert sum("rkey 0x" in line for line in lines) == 1, stderr
