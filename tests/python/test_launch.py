"""pinbell launch, with programs that never join the group."""

from __future__ import annotations

import os
import signal
import subprocess
from pathlib import Path

import pytest
from launching import (
    LAUNCH,
    TIMEOUT_S,
    is_running,
    launch,
    make_shell_command,
    start_job,
    wait_for_exit,
)

# Like ssh, it reparses the arguments in a shell, in another directory and environment.
MOCK_SSH_PREFIX = """sh -c 'cd / && exec env -i sh -c "$*"' ssh"""
SCRIPT_WITH_DETACHED_CHILD = "setsid sleep 1000 & echo $$ $!; wait"


def run_from_shell(script: str, *arguments: str, directory: Path | None = None) -> str:
    """Runs `script` with the launcher's command line as its arguments."""
    command = ["bash", "-c", script, "bash", *LAUNCH, *arguments]
    return subprocess.check_output(command, cwd=directory, text=True, timeout=TIMEOUT_S)


def test_each_member_gets_its_rank() -> None:
    lines, messages = launch(
        "-n", "3", *make_shell_command("echo $PINBELL_RANK/$PINBELL_SIZE; cat")
    )
    assert (lines, messages) == (["0/3", "1/3", "2/3"], "")


@pytest.mark.parametrize("prefix", ["", MOCK_SSH_PREFIX], ids=["here", "by-a-prefix"])
def test_arguments_arrive_intact(prefix: str) -> None:
    arguments = [b"a  b", b"", b"$(exit)", b"'\"\\;*", b"[1,2]", b"-n", b"--", b"\xff"]
    arguments.append(b"x" * 100_000)
    program = make_shell_command('pwd -P; printf "<%s>\\n" "$@"')
    lines, _ = launch("-n1", "--prefix", prefix, *program, "sh", *arguments)
    assert lines == sorted([os.getcwd(), *(f"<{os.fsdecode(word)}>" for word in arguments)])


def test_a_prefix_has_its_fields_filled_in() -> None:
    prefix = "env 'AS={role} {rank} {cores} {memory_mib}'"
    limits = ["--worker-cores=1", "--worker-memory", "2 GiB", "--coordinator-memory=300m"]
    lines, _ = launch("-n2", "--prefix", prefix, *limits, *make_shell_command("echo $AS"))
    assert lines == ["coordinator 0 1 300", "worker 1 1 2048"]


def test_each_role_gets_its_cores_and_memory() -> None:
    limits = ["--worker-cores=1", "--worker-memory=64M", "--coordinator-memory=1G"]
    script = "echo $PINBELL_RANK $(ulimit -d) $(grep Cpus_allowed_list /proc/self/status | cut -f2)"
    lines, _ = launch("-n3", *limits, *make_shell_command(script))
    cores = sorted(os.sched_getaffinity(0))
    assert lines[0].startswith("0 1048576 ")
    assert lines[1:] == [f"1 65536 {cores[0]}", f"2 65536 {cores[1 % len(cores)]}"]
    assert "1024 cores" in launch("-n1", "--coordinator-cores=1024", "true", status=126)[1]


@pytest.mark.parametrize(
    "kill_command", ["kill -KILL $$", "exit 137", "kill -KILL $PPID; sleep 1000"]
)
def test_only_the_failed_member_is_replaced(kill_command: str) -> None:
    script = f"it=$PINBELL_RANK$PINBELL_RESTARTS; echo $it; [ $it != 10 ] || {{ {kill_command}; }}"
    lines, messages = launch("-n3", *make_shell_command(script))
    assert lines == ["00", "10", "11", "20"]
    assert "rank 1 was killed by SIGKILL; replacing it (failure 1 of 3" in messages


def test_the_budget_may_be_reached_but_not_exceeded() -> None:
    program = make_shell_command("[ $PINBELL_RANK = 0 -o $PINBELL_RESTARTS = 2 ] || kill -KILL $$")
    launch("-n2", "--max-failures=2", *program)
    _, messages = launch("-n2", "--max-failures=1", *program, status=1)
    assert "the job ends: rank 1 was killed by SIGKILL, which is failure 2" in messages


def test_coordinator_failure_counts_and_then_resets_the_budget() -> None:
    program = make_shell_command("echo; kill -KILL $$")
    assert len(launch("-n1", "--max-failures=0", *program, status=1)[0]) == 1
    lines, messages = launch("-n1", "--max-failures=1", *program, status=1)
    assert len(lines) == 10
    assert "after 10 attempts in a row with no checkpoint" in messages


@pytest.mark.parametrize("status", [1, 3, 128, 255])
def test_nonzero_exit_status_ends_the_job(status: int) -> None:
    program = make_shell_command(f"[ $PINBELL_RANK = 1 ] && exit {status}; sleep 1000")
    _, messages = launch("-n3", *program, status=status)
    assert messages == f"pinbell: the job ends: rank 1 has exited with status {status}\n"


def test_prefix_exit_status_255_is_retried(tmp_path: Path) -> None:
    prefix = f"""sh -c 'mkdir {tmp_path}/once 2>&- && exit 255; exec "$@"' ssh"""
    _, messages = launch("-n1", "--prefix", prefix, *make_shell_command("exit 255"), status=254)
    assert messages.count("was lost by its prefix") == 1


@pytest.mark.parametrize("by", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_is_left_when_the_launcher_is_ended(by: signal.Signals) -> None:
    with start_job("-n2", *make_shell_command(SCRIPT_WITH_DETACHED_CHILD)) as job:
        pids = f"{job.read_line()} {job.read_line()}".split()

        job.process.send_signal(by)
        if by == signal.SIGKILL:
            for pid in pids:
                wait_for_exit(pid)
        else:
            assert f"the launcher got {by.name}" in job.finish(128 + by)[1]
    assert not any(map(is_running, pids))


def test_a_dead_members_children_end_before_its_replacement_starts() -> None:
    with start_job("-n1", *make_shell_command(SCRIPT_WITH_DETACHED_CHILD)) as job:
        member, child = job.read_line().split()
        os.kill(int(member), signal.SIGKILL)
        assert job.read_line()
        assert not is_running(child)


def test_child_inherited_by_the_launcher_is_not_killed() -> None:
    program = make_shell_command(
        "[ $PINBELL_RESTARTS = 1 ] || kill -KILL $PPID; echo $PINBELL_RESTARTS"
    )
    assert run_from_shell('exec "$@" > >(tail -n1)', "-n1", *program) == "1\n"


def test_closed_standard_streams_are_replaced_by_dev_null() -> None:
    program = make_shell_command("[ $PINBELL_RESTARTS = 1 ] || kill -KILL $$; echo && echo >&2")
    run_from_shell('exec "$@" <&- >&- 2>&-', "-n1", *program)


def test_replacement_starts_in_a_removed_working_directory(tmp_path: Path) -> None:
    program = make_shell_command(
        f"[ $PINBELL_RESTARTS = 1 ] || {{ rmdir {tmp_path}; kill -KILL $$; }}"
    )
    run_from_shell('exec "$@"', "-n1", *program, directory=tmp_path)


def test_a_member_that_ignores_sigterm_is_killed() -> None:
    with start_job(
        "-n1", *make_shell_command("trap 'echo asked' TERM; echo $$; while :; do sleep 1; done")
    ) as job:
        pid = job.read_line()
        job.process.terminate()
        assert job.finish(143)[0] == ["asked"]
    assert not is_running(pid)


def test_it_listens_on_loopback_and_the_secret_is_on_no_command_line() -> None:
    with start_job(
        "-n1", "--prefix=env", *make_shell_command("echo $PINBELL_GROUP; sleep 1000")
    ) as job:
        launcher_uri = job.read_line()
        assert launcher_uri.startswith("pinbell://127.0.0.1:")
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            try:
                assert launcher_uri[-32:].encode() not in path.read_bytes()
            except OSError:
                continue


@pytest.mark.parametrize(
    ("arguments", "status", "expected_message"),
    [
        (["true"], 2, "--members is required"),
        (["-n2"], 2, "A program is required"),
        (["-n0", "true"], 2, "from 1 to 1000"),
        (["-n", "1001", "true"], 2, "from 1 to 1000"),
        (["-n2", "--max-failures", "-1", "true"], 2, "'-1' is not an integer"),
        (["-n2", "--timeout=nan", "true"], 2, "is not a duration from"),
        (["-n2", "--worker-memory=4GB", "true"], 2, "ambiguous"),
        (["-n2", "--prefix=a | b", "true"], 2, "not a simple command"),
        (["-n2", "--prefix=$(true)", "true"], 2, "not a simple command"),
        (["-n2", "--prefix=env {host}", "true"], 2, "{rank}"),
        (["-n2", "--prefix=/no/such", "true"], 1, "cannot run '/no/such'"),
        (["-n1", """--prefix=sh -c '"$@" </dev/null' sh""", "true"], 1, "its standard input"),
        (["-n2", "--listen=0.0.0.0:0", "true"], 1, "expected an address of this host"),
        (["-n2", "--device=none", "true"], 1, "'none'"),
        (["-n2", "/no/\033such"], 127, "cannot run '/no/\\x1bsuch'"),
    ],
)
def test_invalid_arguments_are_reported(
    arguments: list[str], status: int, expected_message: str
) -> None:
    assert expected_message in launch(*arguments, status=status)[1]
