"""The base class of a chroot and a VM, which run shell scripts as root."""

from __future__ import annotations

import abc
import os
import shlex
import time

COMMAND_TIMEOUT_S = 1800
ENVIRONMENT = (
    "PATH=/usr/lib/ccache:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "LANG=C.UTF-8",
    "DEBIAN_FRONTEND=noninteractive",
    "CCACHE_SLOPPINESS=locale,pch_defines,time_macros",
    f"JOBS={os.environ.get('JOBS', '')}",
)


class System(abc.ABC):
    @abc.abstractmethod
    def execute(self, command: list[str]) -> tuple[int, str]:
        """Returns the exit status, and stdout merged with stderr."""

    def try_run(self, script: str, user: str | None = None) -> tuple[int, str]:
        """A user is logged in through PAM, and so gets the limits of their groups."""
        command = ["bash", "-euo", "pipefail", "-c", f"exec 2>&1\n{script}"]
        if user:
            command = ["su", "--login", user, "-c", shlex.join(["env", *ENVIRONMENT, *command])]
        started = time.monotonic()
        status, output = self.execute(["/usr/bin/env", "-i", "HOME=/root", *ENVIRONMENT, *command])
        print(f"$ {script}\n{output}[status {status}, {time.monotonic() - started:.0f} s]")
        return status, output.strip()

    def run(self, script: str, user: str | None = None) -> str:
        status, output = self.try_run(script, user)
        assert status == 0, f"{script}\n{output[-4000:]}"
        return output

    def run_expecting_failure(self, script: str, user: str | None = None) -> str:
        status, output = self.try_run(script, user)
        assert status != 0, f"exit status is 0; expected a failure: {script}\n{output[-4000:]}"
        return output

    def has_path(self, path: str) -> bool:
        return self.try_run(f"test -e {shlex.quote(path)}")[0] == 0

    def query_service(self, query: str) -> str:
        return self.try_run(f"systemctl {query} pinbell.service")[1]
