"""Jobs under `pinbell launch`, whose members log their observations."""

from __future__ import annotations

import contextlib
import os
import select
import subprocess
import sys
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path

import pinbell

_BUILT = Path(pinbell.__file__).parents[3] / "bin/pinbell"
LAUNCH = [_BUILT, "launch"] if _BUILT.exists() else [Path(sys.executable).parent / "pinbell-launch"]
TIMEOUT_S = 120
PRELUDE = """
import os, signal, subprocess, sys, time
import pinbell
RANK, RESTARTS = int(os.environ["PINBELL_RANK"]), int(os.environ["PINBELL_RESTARTS"])
def log(*arguments): os.write(1, (" ".join(map(str, arguments)) + "\\n").encode())
def kill_self(): os.kill(os.getpid(), signal.SIGKILL)
"""


def make_python_command(script: str) -> list[str]:
    return [sys.executable, "-B", "-c", PRELUDE + textwrap.dedent(script)]


def make_shell_command(script: str) -> list[str]:
    return ["sh", "-c", script]


def is_running(pid: int | str) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0] != "Z"
    return False


def wait_for_exit(pid: int | str) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while is_running(pid):
        assert time.monotonic() < deadline, f"{pid} is still running"
        time.sleep(0.01)


class Job:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.process = process

    def read_line(self) -> str:
        assert select.select([self.process.stdout], [], [], TIMEOUT_S)[0], (
            "timed out waiting for output"
        )
        return self.process.stdout.readline().decode().rstrip("\n")

    def finish(self, status: int = 0) -> tuple[list[str], str]:
        """Waits for the exit, and returns the remaining stdout lines, sorted, and stderr."""
        output, messages = map(os.fsdecode, self.process.communicate(timeout=TIMEOUT_S))
        assert self.process.returncode == status, output + messages
        return sorted(output.splitlines()), messages


@contextlib.contextmanager
def start_job(*arguments: str | bytes | Path) -> Iterator[Job]:
    # A shell's background jobs, as these tests may be, ignore SIGINT.
    command, pipe = ["env", "--default-signal=INT", *LAUNCH, *arguments], subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, bufsize=0) as process:
        try:
            yield Job(process)
        finally:
            process.kill()


def launch(*arguments: str | bytes | Path, status: int = 0) -> tuple[list[str], str]:
    with start_job(*arguments) as job:
        return job.finish(status)
