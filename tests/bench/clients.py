#!/usr/bin/python3
"""Communication libraries on pinbell0, each beside its own TCP and shared-memory transports.

ENGINES_PYTHON names an interpreter with the wheels nixl-cu12 and mooncake-transfer-engine-non-cuda.
"""

from __future__ import annotations

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from programs import get_conda_directory, run_pair
from samples import BIN, BUILD, ROUNDS, Measure, compare

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
PINBELL_RUN = [str(BIN / "pinbell"), "run"]
UCX_TRANSPORTS = {
    "pinbell": {"UCX_TLS": "self,rc_verbs,ud_verbs", "UCX_NET_DEVICES": "pinbell0:1"},
    "TCP": {"UCX_TLS": "self,tcp", "UCX_NET_DEVICES": "lo"},
    "shared memory": {"UCX_TLS": "self,sm,tcp", "UCX_NET_DEVICES": "lo"},
}


def read_result(argv: list[str], variables: dict[str, str], expected_output: bytes = b"") -> float:
    output = subprocess.check_output(
        PINBELL_RUN + argv, env=os.environ | variables, stderr=subprocess.STDOUT, timeout=120
    )
    assert expected_output in output, output
    return next(float(line[7:]) for line in output.splitlines() if line.startswith(b"result "))


def compare_transports(title: str, measures: dict[str, Measure]) -> None:
    compare(title, "us", measures.pop("pinbell"), measures, ROUNDS)


def compare_ucx_transports(title: str, argv: list[str]) -> None:
    compare_transports(
        title, {name: partial(read_result, argv, item) for name, item in UCX_TRANSPORTS.items()}
    )


def run_fabric_pingpong(provider: str, size: int) -> float:
    argv = ["fi_pingpong", "-p", provider, "-e", "rdm", "-S", str(size)]
    argv += ["-I", "200000" if size < 4096 else "3000"]
    flags = iter(("-B", "-P"))  # run_pair() builds the server's command first
    lines = run_pair(
        lambda _, port: [*PINBELL_RUN, *argv, next(flags), str(port)], FI_TCP_IFACE="lo"
    )
    return float(lines[-1].split()[-2])


def measure_libfabric() -> None:
    providers = {"pinbell": "verbs", "TCP": "tcp", "shared memory": "shm"}
    for size in 64, 1 << 20:
        compare_transports(
            f"libfabric rdm, {size:,} B, one way",
            {name: partial(run_fabric_pingpong, item, size) for name, item in providers.items()},
        )


def measure_open_mpi() -> None:
    conda_directory, program = get_conda_directory(), str(BUILD / "bin/pinbell_bench_mpi")
    subprocess.check_call(
        [f"{conda_directory}/bin/mpicc", "-O2", SCRIPT_DIRECTORY / "mpi_timing.c", "-o", program],
        env=os.environ | {"OMPI_CC": "gcc"},
    )
    argv = [f"{conda_directory}/bin/mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "4"]
    for setting in "pml ucx", "pml_ucx_tls any", "pml_ucx_devices any":
        argv += ["--mca", *setting.split()]
    for size in 64, 1 << 20:
        title = f"Open MPI all-to-all, 4 ranks, {size:,} B"
        compare_ucx_transports(title, [*argv, program, str(size)])


def measure_transfer_engines(python: str) -> None:
    command = [python, str(SCRIPT_DIRECTORY / "transfer_engines.py")]
    for verb in "write", "read":
        for size, count in (4096, 1), (4096, 1024), (1 << 20, 64):
            title, arguments = f"{verb}, {count:,} x {size:,} B", [verb, str(size), str(count)]
            compare_ucx_transports(f"NIXL {title}", [*command, "nixl", *arguments])
            rdma, tcp = ([*command, f"mooncake-{name}", *arguments] for name in ("rdma", "tcp"))
            measures: dict[str, Measure] = {
                "pinbell": partial(read_result, rdma, {}, b"installTransport, type=rdma"),
                "TCP": partial(read_result, tcp, {}),
            }
            compare_transports(f"Mooncake {title}", measures)


if __name__ == "__main__":
    measure_libfabric()
    measure_open_mpi()
    if engines_python := os.environ.get("ENGINES_PYTHON"):
        measure_transfer_engines(engines_python)
    else:
        print("skipped NIXL and Mooncake: ENGINES_PYTHON is not set", file=sys.stderr)
