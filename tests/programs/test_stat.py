"""pinbell stat, without the module."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from sandbox import NOBODY, Sandbox, is_process_vm_allowed, wait_until

STAGES_BYTES = 5 * 3 * 100_000
REM_ACCESS_ERR, WR_FLUSH_ERR = 10, 5
PATHS = ("mapped", "copied", "assisted", "queued")

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs a second user")


def wait_for_stop(pid: int) -> None:
    def is_stopped() -> bool:
        state = os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOHANG)
        assert not state or state.si_code == os.CLD_STOPPED, (
            "the program exited; expected it to stop"
        )
        return bool(state)

    wait_until(is_stopped)


def advance_stage(pid: int) -> None:
    os.kill(pid, signal.SIGCONT)
    wait_for_stop(pid)


@contextlib.contextmanager
def start_stopped_program(
    sandbox: Sandbox, name: str = "stages", **variables: str
) -> Iterator[int]:
    command = ("pinbell", "run", sandbox.compile("stages.c"), name)
    with sandbox.start(*command, PINBELL_MODULE="off", **variables) as process:
        wait_for_stop(process.pid)
        yield process.pid


def find_process(report: str, pid: int) -> dict | None:
    return next((entry for entry in json.loads(report)["processes"] if entry["pid"] == pid), None)


def query_process(sandbox: Sandbox, pid: int) -> dict | None:
    return find_process(sandbox.run("pinbell", "stat", "--json").stdout, pid)


def get_total_bytes(process: dict) -> int:
    return sum(process["bytes"][path] for path in PATHS)


def find_rows(table: str, pid: int) -> list[list[str]]:
    return [line.split() for line in table.splitlines() if line.split()[:1] == [str(pid)]]


@pytest.mark.parametrize("path", ["copied", "assisted"])
def test_bytes_are_counted_by_path(sandbox: Sandbox, path: str) -> None:
    if path == "copied" and not is_process_vm_allowed():
        pytest.skip("the ptrace policy forbids the copied path")
    with start_stopped_program(sandbox, PINBELL_PATHS=path) as pid:
        process = query_process(sandbox, pid)
    assert process["bytes"] == {**dict.fromkeys((*PATHS, "module"), 0), path: STAGES_BYTES}
    assert (process["name"], process["uid"]) == ("stages", os.geteuid() or NOBODY)
    assert (process["queue_pairs"], process["pinned_bytes"], process["errors"]) == (1, 0, 0)


def test_totals_include_destroyed_qps_until_device_closes(sandbox: Sandbox) -> None:
    with start_stopped_program(sandbox) as pid:
        advance_stage(pid)
        failed = query_process(sandbox, pid)
        counts = {entry["status"]: entry["count"] for entry in failed["error_completions"]}
        assert counts == {REM_ACCESS_ERR: 1, WR_FLUSH_ERR: 1}
        assert (failed["errors"], failed["queue_pairs"], get_total_bytes(failed)) == (
            1,
            1,
            STAGES_BYTES,
        )
        advance_stage(pid)
        assert query_process(sandbox, pid) == {**failed, "queue_pairs": 0}
        advance_stage(pid)
        assert query_process(sandbox, pid) is None


def test_table_matches_counters(sandbox: Sandbox) -> None:
    with start_stopped_program(sandbox, PINBELL_PATHS="assisted") as pid:
        advance_stage(pid)
        traffic, *errors = find_rows(sandbox.run("pinbell", "stat").stdout, pid)
    assert traffic[2:] == ["1", "0B", "0B", "0B", "1.4MiB", "0B", "1", "stages"]
    assert [str(pid), "1", "remote", "access", "error"] in errors


def test_process_is_listed_after_main_thread_exits(sandbox: Sandbox) -> None:
    with start_stopped_program(sandbox, EXIT_MAIN_THREAD="1") as pid:
        assert get_total_bytes(query_process(sandbox, pid)) == STAGES_BYTES


def test_process_name_is_escaped(sandbox: Sandbox) -> None:
    with start_stopped_program(sandbox, os.fsdecode(b'\x1b[2J\n"\\\xc2\x9b\xff')) as pid:
        table = sandbox.run("pinbell", "stat").stdout
        report = sandbox.run("pinbell", "stat", "--json").stdout
    assert find_rows(table, pid)[0][-1] == r'\x1b[2J\x0a"\x5c\xc2\x9b\xff'
    assert report.isascii()
    assert report[:-1].isprintable()
    assert find_process(report, pid)["name"] == '\x1b[2J\n"\\\x9b\ufffd'


def snapshot_process(pid: int) -> tuple[object, ...]:
    """Open files, their allocated blocks, context switch counts and mappings."""
    directory = Path(f"/proc/{pid}")
    files = {link.name: (link.readlink(), link.stat().st_blocks) for link in directory.glob("fd/*")}
    switches = [
        line
        for status in sorted(directory.glob("task/*/status"))
        for line in status.read_text().splitlines()
        if "ctxt_switches" in line
    ]
    return files, switches, (directory / "maps").read_text()


def test_stat_has_no_side_effects_on_process(sandbox: Sandbox) -> None:
    with start_stopped_program(sandbox) as pid:
        peer = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())

        def is_unchanged_by_stat() -> bool:
            before = snapshot_process(peer)
            assert get_total_bytes(query_process(sandbox, peer)) == STAGES_BYTES
            return snapshot_process(peer) == before

        files_before = snapshot_process(peer)[0]
        # The peer may still be active at first, but a side effect would show in every sample.
        assert any(is_unchanged_by_stat() for _ in range(20))
        assert snapshot_process(peer)[0] == files_before


def test_no_directory_is_created(sandbox: Sandbox) -> None:
    sandbox.run("pinbell", "stat")
    assert not list(sandbox.directory.iterdir())


def test_memfd_with_invalid_contents_is_ignored(sandbox: Sandbox) -> None:
    script = """
import os, signal
for size in 0, 100, 1 << 22:
    os.write(os.memfd_create("pinbell-ledger"), b"x" * size)
signal.raise_signal(signal.SIGSTOP)"""
    with sandbox.start("/usr/bin/python3", "-c", script) as process:
        wait_for_stop(process.pid)
        assert query_process(sandbox, process.pid) is None


@needs_root
def test_root_sees_every_user_and_a_user_only_their_own(sandbox: Sandbox) -> None:
    def run_stat_as(user: int) -> str:
        command = (sandbox.pinbell, "stat", "--json")
        return subprocess.check_output(command, text=True, user=user, group=user, timeout=60)

    with start_stopped_program(sandbox) as pid:
        assert get_total_bytes(find_process(run_stat_as(0), pid)) == STAGES_BYTES
        assert find_process(run_stat_as(NOBODY - 1), pid) is None
    with start_stopped_program(sandbox, FORBID_DUMPS="1") as pid:
        assert get_total_bytes(find_process(run_stat_as(0), pid)) == STAGES_BYTES
        assert query_process(sandbox, pid) is None


def test_watching_gives_the_rate_since_the_last_report(sandbox: Sandbox) -> None:
    with start_stopped_program(sandbox, STOP_BEFORE_TRAFFIC="1") as pid:
        watch = ("pinbell", "stat", "--watch", "--interval", "0.1", "--json")
        with sandbox.start(*watch) as watcher:
            before = find_process(watcher.stdout.readline(), pid)
            assert (get_total_bytes(before), before["bytes_per_second"]) == (0, None)
            advance_stage(pid)
            while not get_total_bytes(after := find_process(watcher.stdout.readline(), pid)):
                assert after["bytes_per_second"] == 0
    elapsed_s = get_total_bytes(after) / after["bytes_per_second"]
    assert 0.1 <= elapsed_s < 60


def test_watching_an_idle_process_shows_no_rate(sandbox: Sandbox) -> None:
    with start_stopped_program(sandbox) as pid:
        table = sandbox.run("pinbell", "stat", "--watch", "--interval=0.01", "--count=2").stdout
    assert [line[-2] for line in find_rows(table, pid)] == ["-", "0B/s"]
    assert "\x1b" not in table


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("1234", "takes only options"),
        ("--count 2", "requires --watch"),
        ("--watch --count 0", "--count"),
        ("--watch --count -1", "--count"),
        ("--watch --interval 0", "0.01 to 86400"),
        ("--watch --interval nan", "0.01 to 86400"),
        ("--watch --interval 1s", "--interval"),
    ],
)
def test_invalid_options_are_reported(sandbox: Sandbox, arguments: str, message: str) -> None:
    assert message in sandbox.run("pinbell", "stat", *arguments.split(), status=2).stderr


def test_watching_ends_when_the_report_cannot_be_written(sandbox: Sandbox) -> None:
    assert "No space" in sandbox.run("sh", "-c", "pinbell stat --watch >/dev/full", status=1).stderr
