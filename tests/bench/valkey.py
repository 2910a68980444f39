#!/usr/bin/python3
"""Unmodified Valkey on pinbell0, beside TCP loopback and a Unix socket to the same server.

VALKEY names the directory of a valkey-server and a valkey-benchmark that support RDMA.
"""

from __future__ import annotations

import csv
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from programs import find_free_port, is_listening
from samples import BIN, ROUNDS, Measure, compare

WORKLOADS = {"-c 1": 20_000, "-c 50": 300_000, "-c 8 -d 65536": 30_000, "-c 8 -P 32": 1_000_000}


def run_client(directory: Path, workload: str, *transport: str) -> float:
    """Returns thousands of requests per second."""
    argv = [str(BIN / "pinbell"), "run", str(directory / "valkey-benchmark"), *transport, "--csv"]
    argv += ["-t", "set", "-n", str(WORKLOADS[workload]), *workload.split()]
    output = subprocess.check_output(argv, text=True, timeout=120)
    return next(float(row[1]) for row in csv.reader(output.splitlines()) if row[0] == "SET") / 1000


def compare_transports(directory: Path, work_directory: str) -> None:
    port, unix_socket = find_free_port(), f"{work_directory}/socket"
    argv = [str(BIN / "pinbell"), "run", str(directory / "valkey-server"), "--save", ""]
    argv += ["--bind", "127.0.0.1", "--port", str(port), "--unixsocket", unix_socket]
    argv += ["--rdma-bind", "127.0.0.1", "--rdma-port", str(port)]
    server = subprocess.Popen(argv, cwd=work_directory, stdout=subprocess.DEVNULL)
    try:
        while server.poll() is None and not is_listening(port):
            time.sleep(0.01)
        for workload in WORKLOADS:
            client = partial(run_client, directory, workload)
            sockets: dict[str, Measure] = {
                "TCP": partial(client, "-p", str(port)),
                "Unix socket": partial(client, "-s", unix_socket),
            }
            on_pinbell = partial(client, "-p", str(port), "--rdma")
            compare(f"Valkey SET {workload}", "k/s", on_pinbell, sockets, ROUNDS)
    finally:
        server.kill()
        server.wait()


if __name__ == "__main__":
    if not os.environ.get("VALKEY"):
        print("skipped valkey.py: VALKEY is not set; see docs/performance.md", file=sys.stderr)
    else:
        with tempfile.TemporaryDirectory() as temporary_directory:
            compare_transports(Path(os.environ["VALKEY"]).resolve(), temporary_directory)
