"""Runs programs as an unprivileged user, with a clean environment and a private directory."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from zlib import crc32

HERE = Path(__file__).resolve().parent
INCLUDE = HERE.parents[1] / "userspace/include"
TIMEOUT_S = 300
NOBODY = 65534
# The distribution's compiler: GCC 12 on Debian 12.
SYSTEM_CXX = "/usr/bin/g++"


def is_process_vm_allowed() -> bool:
    policy = Path("/proc/sys/kernel/yama/ptrace_scope")
    return not policy.exists() or int(policy.read_text()) == 0


def count_transferred_bytes(log: str) -> int:
    """Sums the per-path byte counters of all QPs in a PINBELL_LOG=info log."""
    line = r"QP 0x\w+ moved mapped=(\d+) copied=(\d+) assisted=(\d+) queued=(\d+)"
    return sum(int(count) for counts in re.findall(line, log) for count in counts)


def find_tool(name: str) -> str:
    """The path of the gcc, g++ or cmake that builds pinbell."""
    return subprocess.check_output([HERE.parents[1] / "scripts/toolchain", name], text=True).strip()


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {TIMEOUT_S} s"
        time.sleep(0.01)


class Sandbox:
    def __init__(self, prefix: Path, directory: Path) -> None:
        self.prefix = prefix
        self.directory = directory
        self.pinbell = prefix / "bin/pinbell"
        self.preload = prefix / "lib/libpinbell-preload.so"
        self._identity = {}
        if os.geteuid() == 0:
            self._identity = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
            os.chown(directory, NOBODY, NOBODY)

    @contextlib.contextmanager
    def start(self, *command: str | Path, **variables: str) -> Iterator[subprocess.Popen[str]]:
        """Kills the command's process group when the context exits."""
        environment = {
            "PATH": f"{self.prefix}/bin:/usr/bin:/bin",
            "PINBELL_DIR": str(self.directory / "peers"),
            **variables,
        }
        with subprocess.Popen(
            command,
            cwd=self.directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **self._identity,
        ) as process:
            try:
                yield process
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def run(
        self, *command: str | Path, status: int | None = 0, **variables: str
    ) -> subprocess.CompletedProcess[str]:
        """Asserts the exit status, unless that is None."""
        with self.start(*command, **variables) as process:
            stdout, stderr = process.communicate(timeout=TIMEOUT_S)
        assert status in (None, process.returncode), f"exit {process.returncode}\n{stdout}{stderr}"
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def compile(self, source: str, *flags: str, compiler: str = "gcc") -> Path:
        """Builds a file from this directory, once for each set of flags."""
        output = self.prefix / f"{Path(source).stem}-{crc32(' '.join(flags).encode()):x}"
        if not output.exists():
            options = ["-g", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{INCLUDE}", *flags]
            command = [compiler, *options, HERE / source, "-o", output, "-libverbs", "-ldl"]
            subprocess.run(command, cwd=HERE, check=True)
            output.chmod(0o755)
        return output
