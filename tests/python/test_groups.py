"""Group membership under member failures and heartbeat timeouts."""

from __future__ import annotations

import os
import signal
import sys
import time
from pathlib import Path

import pytest
from launching import is_running, launch, make_python_command, start_job, wait_for_exit

import pinbell

ROOT = Path(__file__).parents[2]


def test_documented_example_runs() -> None:
    example = ROOT / "userspace/examples/group_sum.py"
    assert f"```python\n{example.read_text()}```" in (ROOT / "docs/groups.md").read_text()
    assert launch("-n4", sys.executable, "-B", example)[0] == ["6000"]


def test_joining_needs_the_launcher() -> None:
    with pytest.raises(ValueError, match="pinbell launch"):
        pinbell.Group()


def test_barrier_blocks_until_every_member_arrives(tmp_path: Path) -> None:
    script = """
        group = pinbell.Group()
        for round in range(50):
            open(f"{sys.argv[1]}/{round}-{group.rank}", "w").close()
            group.barrier()
            assert all(os.path.exists(f"{sys.argv[1]}/{round}-{it}") for it in range(group.size))
        log(group.rank, group.epoch)
    """
    assert launch("-n3", *make_python_command(script), tmp_path)[0] == ["0 1", "1 1", "2 1"]


def test_exchange_returns_notes_by_rank_and_enforces_the_limit() -> None:
    script = """
        group, notes = pinbell.Group(), ["", "é" * 128, "a\\0b"]
        try:
            group.exchange("x" * 257)
        except ValueError as error:
            log("the limit is 256" in str(error), group.exchange(notes[RANK]) == notes)
    """
    assert launch("-n3", *make_python_command(script))[0] == ["True True"] * 3


@pytest.mark.parametrize("failed_rank", [0, 2])
def test_member_failure_aborts_blocked_calls_and_restarts_one_rank(failed_rank: int) -> None:
    script = f"""
        from concurrent.futures import ThreadPoolExecutor
        group = pinbell.Group()
        if not RESTARTS:
            if RANK == {failed_rank}:
                time.sleep(0.1)
                kill_self()
            with ThreadPoolExecutor() as pool:
                calls = [pool.submit(group.barrier) for _ in range(2)]
            with ThreadPoolExecutor() as pool:
                calls += [pool.submit(group.check), pool.submit(group.exchange, "")]
            for error in (call.exception() for call in calls):
                assert isinstance(error, pinbell.GroupChanged), error
                assert str(error).startswith("group changed: rank {failed_rank} ")
            group.reform()
        log(group.epoch, group.replacements, *group.exchange(str(RESTARTS)))
    """
    restarts = " ".join(str(int(rank == failed_rank)) for rank in range(3))
    assert launch("-n3", *make_python_command(script))[0] == [f"2 1 {restarts}"] * 3


def test_messages_from_an_earlier_epoch_are_ignored() -> None:
    script = """
        group = pinbell.Group()
        if RANK == 1:
            time.sleep(0.2)
            try:
                group.exchange("late")
            except pinbell.GroupChanged as error:
                log(error)
        group.reform()
        log(group.epoch, group.replacements, *group.exchange("new"))
    """
    lines, _ = launch("-n2", *make_python_command(script))
    assert lines == ["2 0 new new", "2 0 new new", "group changed: rank 0 is forming it again"]


@pytest.mark.parametrize(
    "change",
    [{"PINBELL_RESTARTS": "0"}, {"PINBELL_GROUP": "{}" + "0" * 32}, None],
    ids=["stale-restart-count", "wrong-secret", "duplicate-join"],
)
def test_join_requires_current_restart_count_and_secret(change: dict[str, str] | None) -> None:
    script = f"""
        from unittest import mock
        RESTARTS or kill_self()
        change = {change}
        group = None if change else pinbell.Group()
        start = os.environ["PINBELL_GROUP"][:-32]
        variables = {{name: text.format(start) for name, text in (change or {{}}).items()}}
        with mock.patch.dict(os.environ, variables):
            try:
                pinbell.Group()
            except pinbell.Unavailable:
                log("rejected")
        log((group or pinbell.Group()).exchange("in"))
    """
    assert launch("-n1", *make_python_command(script))[0] == ["['in']", "rejected"]


def test_heartbeat_timeout_replaces_a_stopped_member_but_not_a_busy_one() -> None:
    script = """
        group = pinbell.Group()
        if RANK == 1 and not RESTARTS:
            log(os.getpid())
            os.kill(os.getpid(), signal.SIGSTOP)
        if RANK == 0:
            import ctypes
            ctypes.PyDLL(None).sleep(3)  # which keeps the GIL
        log(*group.run(lambda: group.exchange(str(RESTARTS))))
    """
    with start_job("-n2", "--timeout=1.5s", *make_python_command(script)) as job:
        stopped_pid = job.read_line()
        lines, messages = job.finish()
    assert lines == ["0 1", "0 1"]
    assert "rank 1 has timed out" in messages
    assert not is_running(stopped_pid)


def test_member_that_loses_its_connection_by_exec_times_out() -> None:
    script = """
        group = pinbell.Group()
        if RANK == 1 and not RESTARTS:
            os.execvp("sleep", ["sleep", "1000"])
        log(*group.run(lambda: group.exchange(str(RESTARTS))))
    """
    lines, messages = launch("-n2", "--timeout=1.5s", *make_python_command(script))
    assert lines == ["0 1", "0 1"]
    assert "rank 1 has timed out" in messages


def test_heartbeat_timeout_does_not_apply_after_leaving() -> None:
    script = """
        group = pinbell.Group()
        if RANK == 1:
            del group
            time.sleep(2.5)
            sys.exit(log("done"))
        group.run(group.barrier)
    """
    lines, messages = launch("-n2", "--timeout=1s", *make_python_command(script), status=1)
    assert lines == ["done"]
    assert messages == "pinbell: the job ends: rank 1 has finished, and others wait for it\n"


def test_job_exits_with_the_status_of_the_first_failure() -> None:
    script = """
        group = pinbell.Group()
        pids = group.exchange(str(os.getpid()))
        if RANK == 0:
            group.barrier()
        del group
        while os.path.exists(f"/proc/{pids[0]}"):
            time.sleep(0.01)
        time.sleep(0.1)
        sys.exit(3)
    """
    assert (
        "rank 1 has exited with status 3"
        in launch("-n2", *make_python_command(script), status=3)[1]
    )


def test_suspending_the_launcher_causes_no_heartbeat_timeout() -> None:
    script = "group = pinbell.Group(); log(); time.sleep(2.5); group.barrier()"
    with start_job("-n2", "--timeout=1", *make_python_command(script)) as job:
        job.read_line()
        job.process.send_signal(signal.SIGSTOP)
        time.sleep(2)
        job.process.send_signal(signal.SIGCONT)
        assert job.finish()[1] == ""


def test_checkpoint_note_reaches_a_new_coordinator_and_resets_attempts() -> None:
    script = """
        group = pinbell.Group()
        log(group.last_checkpoint)
        if RESTARTS < 3:
            group.checkpointed(f"step-{RESTARTS}")
        kill_self()
    """
    lines, messages = launch("-n1", "--max-attempts=2", *make_python_command(script), status=1)
    assert lines == ["None", "step-0", "step-1", "step-2"]
    assert "after 2 attempts in a row with no checkpoint" in messages


def test_blocked_launcher_receives_a_checkpoint_sent_just_before_a_crash() -> None:
    script = """
        import fcntl
        group = pinbell.Group()
        if RESTARTS:
            sys.exit(log(group.last_checkpoint))
        supervisors = group.exchange(str(os.getppid()))
        if RANK == 1:  # Fills stderr, so the launcher blocks when it logs this failure.
            os.write(2, bytes(fcntl.fcntl(2, fcntl.F_GETPIPE_SZ)))
            kill_self()
        while os.path.exists(f"/proc/{supervisors[1]}"):
            time.sleep(0.01)
        time.sleep(0.1)
        group.checkpointed("last")
        log(supervisors[0])
        kill_self()
    """
    with start_job("-n2", *make_python_command(script)) as job:
        wait_for_exit(job.read_line())
        assert job.finish()[0] == ["last", "last"]


def test_run_retries_after_server_crash_but_not_after_withdrawal() -> None:
    script = """
        group = pinbell.Group()
        server = group.server()
        def work():
            server.publish({"w": [RESTARTS]})
            client = pinbell.Client(group.exchange(server.served_at)[1])
            group.barrier()
            if RANK == 1:
                return server.withdraw() if RESTARTS else kill_self()
            log(group.epoch)
            while True:
                client.fetch()
        try:
            group.run(work)
        except ValueError:  # its server has withdrawn
            time.sleep(1000)
    """
    lines, messages = launch("-n2", *make_python_command(script), status=1)
    assert lines == ["1", "2"]
    assert "Unavailable" in messages
    assert "rank 0 has exited with status 1" in messages


def test_finished_member_is_restarted_for_a_replacement() -> None:
    script = """
        group = pinbell.Group()
        pids = group.run(lambda: group.exchange(str(os.getpid())))
        if RANK == 0 and not RESTARTS:
            while os.path.exists(f"/proc/{pids[1]}"):
                time.sleep(0.01)
            kill_self()
        log(RANK, RESTARTS)
    """
    assert launch("-n2", *make_python_command(script))[0] == ["0 1", "1 0", "1 1"]


@pytest.mark.parametrize(
    ("script", "expected_message"),
    [
        ("RANK or pinbell.Group()", "rank 1 has finished, and others wait for it"),
        ("g = pinbell.Group(); RANK or g.run(g.barrier)", "rank 1 has finished, and others wait"),
        ("g = pinbell.Group(); g.barrier() if RANK else g.exchange('')", "collectives"),
    ],
)
def test_deadlocked_collective_ends_the_job(script: str, expected_message: str) -> None:
    assert expected_message in launch("-n2", *make_python_command(script), status=1)[1]


def test_a_signal_interrupts_a_wait_and_the_group_can_form_again() -> None:
    script = """
        group = pinbell.Group()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0 if RANK else 0.2)
            while RANK:
                group.check()
                time.sleep(0.01)
            group.barrier()
        except (KeyboardInterrupt, pinbell.GroupChanged) as error:
            group.reform()
            log(*group.exchange(type(error).__name__))
    """
    assert launch("-n2", *make_python_command(script))[0] == ["KeyboardInterrupt GroupChanged"] * 2


def test_a_signal_handler_may_report_a_checkpoint_during_a_wait() -> None:
    script = """
        group = pinbell.Group()
        def handle(*_):
            group.checkpointed("handled")
            try:
                group.barrier()
            except ValueError as error:
                log(error)
            os.kill(int(pids[1]), signal.SIGUSR1)
        signal.signal(signal.SIGALRM, handle)
        signal.signal(signal.SIGUSR1, lambda *_: woken.append(True))
        woken = []
        pids = group.exchange(str(os.getpid()))
        while RANK and not woken:
            time.sleep(0.01)
        signal.setitimer(signal.ITIMER_REAL, 0 if RANK else 0.5)
        group.barrier()
        group.reform()
        log(group.last_checkpoint)
    """
    lines, _ = launch("-n2", *make_python_command(script))
    assert lines == ["handled", "handled", "this thread is already blocked in a group call"]


def test_forked_child_is_not_a_member_and_does_not_affect_the_parent() -> None:
    script = """
        group = pinbell.Group()
        if os.fork() == 0:
            try:
                group.barrier()
            except ValueError as error:
                sys.exit(log(error))
        log(os.wait()[1], *group.exchange("parent"))
    """
    lines, _ = launch("-n1", *make_python_command(script))
    assert lines == [
        "0 parent",
        "the group belongs to the parent process; a forked child is not a member",
    ]


def test_launcher_exit_raises_unavailable() -> None:
    script = """
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        group = pinbell.Group()
        log()
        try:
            group.run(group.barrier) if RANK else time.sleep(1000)
        except pinbell.Unavailable as error:
            log(error)
    """
    with start_job("-n2", *make_python_command(script)) as job:
        assert job.read_line() == job.read_line() == ""
        os.kill(job.process.pid, signal.SIGKILL)
        assert "the launcher has exited" in job.read_line()


def test_roster_bindings() -> None:
    def provide(role: pinbell.Role, resources: pinbell.Resources) -> None:
        roster.add(role, f"{role.name}-{resources.cores}")

    roster = pinbell.Roster(2, 1, provide, worker=pinbell.Resources(cores=3))
    roster.request_missing()
    assert roster.is_complete
    roster.fail("WORKER-3")
    assert (roster.missing, roster.is_budget_reached, roster.is_budget_exceeded) == (1, True, False)
    with pytest.raises(ValueError, match="second coordinator"):
        roster.add(pinbell.Role.COORDINATOR, "another")
