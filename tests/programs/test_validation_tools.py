"""pinbell_copybw and pinbell_copylat."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from sandbox import TIMEOUT_S, Sandbox, is_process_vm_allowed, wait_until

OPERATIONS = ("write", "read", "send")
ENDLESS = ("--size", "64k", "--iterations", "1000000000")
both_tools = pytest.mark.parametrize("tool", ["pinbell_copybw", "pinbell_copylat"])


def run_json(sandbox: Sandbox, *command: str, **variables: str) -> dict:
    return json.loads(sandbox.run(*command, "--json", **variables).stdout)


def wait_for_busy_peer(tool: subprocess.Popen[str]) -> int:
    """Waits until the tool is in its timed rounds, and returns its peer's process id."""
    children = Path(f"/proc/{tool.pid}/task/{tool.pid}/children")
    wait_until(lambda: int(read_stat_fields(tool.pid)[11]) > os.sysconf("SC_CLK_TCK") // 4)
    (peer,) = children.read_text().split()
    return int(peer)


def read_stat_fields(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the state on; the state is X if the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return ["X"]


@both_tools
def test_default_table_covers_both_kinds_of_memory(sandbox: Sandbox, tool: str) -> None:
    result = sandbox.run(tool)
    lines = result.stdout.splitlines()
    assert lines[0].startswith("pinbell0: ")
    assert [line for line in lines if " memory, " in line] == [
        f"{memory} memory, {mode}"
        for memory in ("library", "ordinary")
        for mode in ("cache-hot", "read by the receiver")
    ]
    row = r" +\d+ (B|KiB|MiB) +[\d.]+( +[\d.]+ \(<?[\d.]+\)){3} +[a-z/]+( \(module\))?"
    assert sum(bool(re.fullmatch(row, line)) for line in lines) == 16, result.stdout
    assert not result.stderr


@pytest.mark.parametrize(("tool", "unit"), [("pinbell_copybw", "GB/s"), ("pinbell_copylat", "ns")])
def test_json_follows_the_options(sandbox: Sandbox, tool: str, unit: str) -> None:
    options = ("-s", "1,70001", "-o", "4093", "-n", "0300", "-m", "library", "-d", "pinbell0")
    report = run_json(sandbox, tool, *options)
    assert (report["tool"], report["device"], report["unit"]) == (tool, "pinbell0", unit)
    assert (report["offset_bytes"], report["verified"]) == (4093, True)
    assert [(r["memory"], r["size_bytes"], r["receiver_reads"]) for r in report["results"]] == [
        ("library", size, reads) for size in (1, 70001) for reads in (False, True)
    ]
    for row in report["results"]:
        for operation in OPERATIONS:
            measurement = row[operation]
            assert min(measurement["value"], measurement["ratio"], row["baseline"]) > 0
            moved = sum(count for path, count in measurement["bytes"].items() if path != "module")
            assert moved == row["rounds"] * 300 * row["size_bytes"]


@both_tools
@pytest.mark.parametrize(
    ("memory", "paths", "expected"),
    [
        ("library", "mapped,copied,assisted", "mapped"),
        ("library", "copied", "copied"),
        ("ordinary", "mapped,copied", "copied"),
        ("ordinary", "assisted", "assisted"),
    ],
)
def test_path_is_reported(
    sandbox: Sandbox, tool: str, memory: str, paths: str, expected: str
) -> None:
    if expected == "copied" and not is_process_vm_allowed():
        pytest.skip("the ptrace policy forbids the copied path")
    options = ("--size", "8,256k", "--iterations", "10", "--memory", memory)
    rows = run_json(sandbox, tool, *options, PINBELL_PATHS=paths, PINBELL_MODULE="off")["results"]
    assert rows[0]["send"]["path"] == "queued"
    assert {row[operation]["path"] for row in rows[2:] for operation in OPERATIONS} == {expected}


def test_size_suffixes_are_parsed(sandbox: Sandbox) -> None:
    sizes = {"7": 7, "010": 10, "9B": 9, "64k": 65536, "64KiB": 65536, "1M": 2**20, "1 MiB": 2**20}
    options = [word for text in sizes for word in ("--size", text)]
    rows = run_json(sandbox, "pinbell_copybw", *options, "-n", "1", "-m", "library")["results"]
    assert [row["size_bytes"] for row in rows[::2]] == list(sizes.values())


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--size", "64KB", "ambiguous"),
        ("--size", "1mb", "ambiguous"),
        ("--size", "0", "minimum of 1 B"),
        ("--size", "-4k", "negative"),
        ("--size", "1025M", "limit of 1 GiB"),
        ("--size", "18446744073709551617", "limit of 1 GiB"),
        ("--size", "17179869184G", "limit of 1 GiB"),
        ("--size", "1.5M", "an integer"),
        ("--size", "big", "not a size"),
        ("--size", "", "not a size"),
        ("--offset", "-1", "negative"),
        ("--iterations", "0", "range"),
        ("--iterations", "-1", "range"),
        ("--memory", "gpu", "library"),
    ],
)
def test_invalid_options_are_reported(
    sandbox: Sandbox, option: str, value: str, message: str
) -> None:
    result = sandbox.run("pinbell_copybw", option, value, status=2)
    assert option in result.stderr
    assert message in result.stderr
    assert not result.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--device", "mlx9"], "use one of: pinbell0"),
        (["-d", "pinbell0:1:200"], "no GID at index 200"),
    ],
)
def test_missing_device_or_gid_is_reported(
    sandbox: Sandbox, options: list[str], message: str
) -> None:
    assert sandbox.run("pinbell_copybw", *options, status=1).stderr.count(message) == 1


@pytest.mark.parametrize(
    ("tool", "fault", "message"),
    [
        ("pinbell_copybw", "corrupt-write", "mismatch after a write .* byte 2500 .* inside"),
        ("pinbell_copybw", "corrupt-send", "mismatch after a send .* byte 2500 .* inside"),
        ("pinbell_copybw", "short-read", "mismatch after a read .* byte 4999 .* inside"),
        ("pinbell_copybw", "long-write", "mismatch after a write .* byte 5000 .* outside"),
        ("pinbell_copybw", "bad-key", "remote access error"),
        ("pinbell_copylat", "corrupt-write", "mismatch after a write"),
        ("pinbell_copylat", "bad-key", "remote access error"),
    ],
)
def test_faulty_device_fails(sandbox: Sandbox, tool: str, fault: str, message: str) -> None:
    faults = str(sandbox.compile("faults.c", "-shared", "-fPIC"))
    result = sandbox.run(tool, "-s", "5000", "-n", "5", status=1, LD_PRELOAD=faults, FAULT=fault)
    assert re.search(message, result.stderr), result.stderr
    assert not result.stdout


def test_dead_peer_is_reported(sandbox: Sandbox) -> None:
    with sandbox.start("pinbell_copylat", *ENDLESS) as tool:
        os.kill(wait_for_busy_peer(tool), signal.SIGKILL)
        _, stderr = tool.communicate(timeout=TIMEOUT_S)
    assert tool.returncode == 1
    assert "the peer process died: Killed" in stderr


def test_stopped_peer_is_killed_with_tool(sandbox: Sandbox) -> None:
    with sandbox.start("pinbell_copylat", *ENDLESS) as tool:
        peer = wait_for_busy_peer(tool)
        os.kill(peer, signal.SIGSTOP)
        tool.kill()
        wait_until(lambda: read_stat_fields(peer)[0] in "XZ")


@both_tools
@pytest.mark.parametrize("paths", ["mapped", "assisted"])
def test_tool_runs_on_one_cpu(sandbox: Sandbox, tool: str, paths: str) -> None:
    cpu = str(min(os.sched_getaffinity(0)))
    command = ("taskset", "-c", cpu, tool, "--size", "8,64k", "--memory", "library")
    assert run_json(sandbox, *command, PINBELL_PATHS=paths)["verified"]


def test_unwritable_report_fails(sandbox: Sandbox) -> None:
    result = sandbox.run("sh", "-c", "pinbell_copybw -s 8 -n 1 >/dev/full", status=1)
    assert "No space left" in result.stderr


@both_tools
@pytest.mark.skipif(Path("/sys/module/pinbell").exists(), reason="the module is loaded")
def test_requiring_an_absent_module_gives_the_remedy(sandbox: Sandbox, tool: str) -> None:
    assert "modprobe pinbell" in sandbox.run(tool, "--require-module", status=1).stderr


@pytest.mark.parametrize("off", ["off", "OFF"])
def test_requiring_a_disabled_module_names_the_setting(sandbox: Sandbox, off: str) -> None:
    result = sandbox.run("pinbell_copybw", "--require-module", status=1, PINBELL_MODULE=off)
    assert "PINBELL_MODULE=off" in result.stderr


def test_require_module_rejects_library_memory(sandbox: Sandbox) -> None:
    result = sandbox.run("pinbell_copybw", "--require-module", "--memory", "library", status=2)
    assert "ordinary memory only" in result.stderr
