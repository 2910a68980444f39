"""Boots an exported image, with systemd, and runs commands through QEMU's guest agent."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from system import COMMAND_TIMEOUT_S, System

BOOT_TIMEOUT_S = 600
KERNEL_OPTIONS = (
    "root=/dev/vda rw console=ttyS0 loglevel=5 fsck.mode=skip mitigations=off cryptomgr.notests "
    "no_timer_check tsc=reliable systemd.show_status=error"
)


def get_cpu_options() -> list[str]:
    """The same accelerator and CPU as select_machine() in scripts/vm."""
    has_virtualization = re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    if has_virtualization and os.access("/dev/kvm", os.R_OK | os.W_OK):
        return ["-accel", "kvm", "-cpu", "host"]
    return ["-accel", "tcg", "-cpu", "max,erms=off,fsrm=off,la57=off"]


class Machine(System):
    def __init__(self, agent: socket.socket, console: Path) -> None:
        self._agent = agent
        self._console = console
        self._receive_buffer = b""

    def execute(self, command: list[str]) -> tuple[int, str]:
        request = {"path": command[0], "arg": command[1:], "capture-output": True}
        pid = self._call("guest-exec", request)["pid"]
        deadline = time.monotonic() + COMMAND_TIMEOUT_S
        while not (status := self._call("guest-exec-status", {"pid": pid}))["exited"]:
            assert time.monotonic() < deadline, (
                f"timeout after {COMMAND_TIMEOUT_S} s: {command}\n{self.read_console()}"
            )
            time.sleep(0.2)
        output = b"".join(base64.b64decode(status.get(key, "")) for key in ("out-data", "err-data"))
        return status.get("exitcode", 128 + status.get("signal", 0)), output.decode(
            errors="replace"
        )

    def read_console(self) -> str:
        return self._console.read_text(errors="replace")

    def reboot(self) -> None:
        reboot_count = self.read_console().count("Restarting system")
        self.run("systemd-run --on-active=1 --timer-property=AccuracySec=1 systemctl reboot")
        deadline = time.monotonic() + BOOT_TIMEOUT_S
        while self.read_console().count("Restarting system") == reboot_count:
            assert time.monotonic() < deadline, (
                f"no reboot within {BOOT_TIMEOUT_S} s:\n{self.read_console()}"
            )
            time.sleep(0.5)
        self.wait_for_boot()

    def wait_for_boot(self) -> None:
        # A request sent before the agent listens may be lost, or be answered late.
        for attempt in range(BOOT_TIMEOUT_S // 2):
            self._send("guest-sync", {"id": attempt})
            with contextlib.suppress(socket.timeout):
                while self._receive(timeout_s=2).get("return") != attempt:
                    pass
                self.run("systemctl is-system-running --wait || systemctl --failed")
                return
        raise AssertionError(f"no boot within {BOOT_TIMEOUT_S} s:\n{self.read_console()}")

    def _call(self, name: str, arguments: dict[str, object]) -> dict[str, Any]:
        self._send(name, arguments)
        reply = self._receive(BOOT_TIMEOUT_S)
        assert "return" in reply, reply
        return reply["return"]

    def _send(self, name: str, arguments: dict[str, object]) -> None:
        self._agent.sendall(json.dumps({"execute": name, "arguments": arguments}).encode() + b"\n")

    def _receive(self, timeout_s: float) -> dict[str, Any]:
        self._agent.settimeout(timeout_s)
        while b"\n" not in self._receive_buffer:
            chunk = self._agent.recv(1 << 16)
            assert chunk, f"QEMU exited:\n{self.read_console()}"
            self._receive_buffer += chunk
        line, self._receive_buffer = self._receive_buffer.split(b"\n", 1)
        return json.loads(line)


@contextlib.contextmanager
def boot(exported: Path) -> Iterator[Machine]:
    """The machine has no network, and its disk writes are discarded."""
    host_socket, qemu_socket = socket.socketpair()
    with (
        host_socket,
        qemu_socket,
        tempfile.NamedTemporaryFile(prefix="pinbell-console-") as console,
    ):
        command = [
            *("qemu-system-x86_64", "-machine", "q35", *get_cpu_options(), "-smp", "2", "-m", "3G"),
            *("-nodefaults", "-nic", "none", "-display", "none", "-serial", f"file:{console.name}"),
            *("-kernel", "vmlinuz", "-initrd", "initrd.img", "-append", KERNEL_OPTIONS),
            *("-drive", "file=disk,format=raw,if=virtio,snapshot=on", "-device", "virtio-serial"),
            *("-chardev", f"socket,id=agent,fd={qemu_socket.fileno()}"),
            *("-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0"),
        ]
        with subprocess.Popen(command, cwd=exported, pass_fds=[qemu_socket.fileno()]) as qemu:
            qemu_socket.close()
            try:
                machine = Machine(host_socket, Path(console.name))
                machine.wait_for_boot()
                yield machine
                kernel_warning = re.search(
                    r"\] (BUG:|WARNING:|Oops|Kernel panic)", machine.read_console()
                )
                assert not kernel_warning, machine.read_console()
            finally:
                qemu.kill()
