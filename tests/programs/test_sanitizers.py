"""Programs built with sanitizers run on the device, and the sanitizers still work."""

from __future__ import annotations

import subprocess

import pytest
from sandbox import Sandbox


def run_transfer(
    sandbox: Sandbox, sanitizer: str, *fault: str, **variables: str
) -> subprocess.CompletedProcess[str]:
    program = sandbox.compile("transfer.c", f"-fsanitize={sanitizer}")
    # Older runtimes cannot place their shadow memory under newer kernels' address randomization.
    command = ("setarch", "-R", "pinbell", "run", program, *fault)
    return sandbox.run(*command, status=None, PINBELL_LOG="off", **variables)


@pytest.mark.parametrize("paths", ["mapped,copied,assisted", "assisted"])
@pytest.mark.parametrize("sanitizer", ["address", "undefined", "thread"])
def test_correct_program_gets_no_report(sandbox: Sandbox, sanitizer: str, paths: str) -> None:
    result = run_transfer(sandbox, sanitizer, PINBELL_PATHS=paths)
    assert not result.stderr, result.stderr
    assert (result.returncode, result.stdout) == (0, "transferred\n")


@pytest.mark.parametrize(
    ("sanitizer", "fault", "report"),
    [
        ("address", "overrun", "heap-buffer-overflow"),
        ("undefined", "overflow", "signed integer overflow"),
        ("thread", "race", "in write_shared_value"),
    ],
)
def test_bug_is_still_detected(sandbox: Sandbox, sanitizer: str, fault: str, report: str) -> None:
    assert report in run_transfer(sandbox, sanitizer, fault).stderr
