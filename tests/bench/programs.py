"""Runs unmodified benchmark programs once. Results are ns for a latency, else messages per µs."""

from __future__ import annotations

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from statistics import median

from samples import BIN, ROOT, Measure

CLIENT_CPU, SERVER_CPU = (str(cpu) for cpu in sorted(os.sched_getaffinity(0))[:2])
_commands = [BIN / "pinbell"]  # run_perftest() runs the last one


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
    return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)


def run_pair(command: Callable[[str, int], list[str]], **variables: str) -> list[str]:
    """`command(cpu, port)` builds either side's argv. Returns the client's output lines."""
    port, environment = find_free_port(), os.environ | variables
    server_argv, client_argv = (
        ["taskset", "-c", cpu, *command(cpu, port)] for cpu in (SERVER_CPU, CLIENT_CPU)
    )
    quiet = subprocess.DEVNULL
    server = subprocess.Popen(server_argv, env=environment, stdout=quiet, stderr=quiet)
    try:
        while server.poll() is None and not is_listening(port):
            time.sleep(0.005)
        client_argv.append("127.0.0.1")
        return subprocess.check_output(
            client_argv, env=environment, stderr=subprocess.STDOUT, text=True
        ).splitlines()
    finally:
        server.kill()
        server.wait()


def run_perftest(program: str, size: int, count: int, *options: str, paths: str = "") -> float:
    """With `paths` "mapped" its buffers are files in /dev/shm, and otherwise ordinary memory."""
    is_latency, is_mapped = program.endswith("_lat"), paths == "mapped"
    # perftest prints hundredths of a microsecond, but its raw samples in full.
    argv = [program, "-F", "-n", str(count), "-U" if is_latency else "--noPeak", *options]
    argv += [] if "atomic" in program else ["-s", str(size)]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:

        def command(cpu: str, port: int) -> list[str]:
            with open(f"{directory}/{cpu}", "wb") as memory:
                memory.truncate(4 * size + 65536)
            mmap_options = [f"--mmap={memory.name}"] if is_mapped else []
            return [str(_commands[-1]), "run", *argv, "-p", str(port), *mmap_options]

        lines = run_pair(
            command, PINBELL_LOG="off", PINBELL_MAP_FILES=str(int(is_mapped)), PINBELL_PATHS=paths
        )
    if is_latency:
        return 1000 * median(float(line.split(", ")[1]) for line in lines if line[:1].isdigit())
    return next(float(line.split()[4]) for line in lines if line.split()[:1] == [str(size)])


def measure_build(measure: Measure, build_directory: Path) -> float:
    """Calls `measure`, whose run_perftest() runs on the pinbell in `build_directory`."""
    _commands.append(build_directory / "bin/pinbell")
    try:
        return measure()
    finally:
        _commands.pop()


@cache
def get_conda_directory() -> str:
    return subprocess.check_output(
        [ROOT / "scripts/install-deps", "--conda-directory"], text=True
    ).strip()


def run_ucx(test: str, size: int, count: int) -> float:
    program = f"{get_conda_directory()}/bin/ucx_perftest"
    argv = [program, "-t", test, "-s", str(size), "-n", str(count), "-w", str(count // 10)]
    lines = run_pair(lambda _, port: [*argv, "-p", str(port)], UCX_TLS="sm")
    final = next(line.split() for line in lines if line.startswith("Final:"))
    return 1000 * float(final[2]) if test.endswith("_lat") else float(final[-1]) / 1e6


def run_limit(*argv: str) -> float:
    return float(
        subprocess.check_output(["taskset", "-c", CLIENT_CPU, BIN / "pinbell_bench_limit", *argv])
    )
