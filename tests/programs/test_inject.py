"""`pinbell run --inject`, as a program that handles its errors sees it."""

from __future__ import annotations

import pytest
from sandbox import Sandbox

RETRY_EXCEEDED = "transport retry counter exceeded"


def run_fault_counter(sandbox: Sandbox, count: int, *options: str, **variables: str) -> list[str]:
    command = ("pinbell", "run", *options, sandbox.compile("fault_counter.c"), str(count))
    return sandbox.run(*command, **variables).stdout.splitlines()


def test_no_request_fails_by_default(sandbox: Sandbox) -> None:
    assert run_fault_counter(sandbox, 1000) == []


@pytest.mark.parametrize(
    "options",
    [
        ("--inject", "retry_exc_err@3,rem_access_err@70"),
        ("--inject", "rem_access_err@70", "--inject=retry_exc_err@3", "--"),
        ("--inject", " IBV_WC_RETRY_EXC_ERR @ 3 , Rem-Access-Err@70,\r\n"),
    ],
)
def test_only_nth_request_fails(sandbox: Sandbox, options: tuple[str, ...]) -> None:
    assert run_fault_counter(sandbox, 100, *options) == [
        f"3: {RETRY_EXCEEDED}",
        "70: remote access error",
    ]


def test_variable_works_without_pinbell_run(sandbox: Sandbox) -> None:
    variables = {"LD_PRELOAD": str(sandbox.preload), "PINBELL_INJECT": "retry_exc_err@2"}
    assert (
        sandbox.run(sandbox.compile("fault_counter.c"), "5", **variables).stdout
        == f"2: {RETRY_EXCEEDED}\n"
    )


def test_random_faults_are_determined_by_seed(sandbox: Sandbox) -> None:
    plans = ("5%,seed=7", "0.05,seed=7", "5%,seed=8")
    first, again, other = (
        run_fault_counter(sandbox, 4000, "--inject", f"fatal_err@{it}") for it in plans
    )
    assert first == again
    assert first != other
    assert 140 < len(first) < 260


def test_requests_fail_while_the_port_is_down(sandbox: Sandbox) -> None:
    assert run_fault_counter(sandbox, 10, "--inject", "port_err@4,port_active@6") == [
        "4: event port error, down",
        f"4: {RETRY_EXCEEDED}",
        f"5: {RETRY_EXCEEDED}",
        "6: event port active, active",
    ]


def test_device_fatal_is_permanent(sandbox: Sandbox) -> None:
    assert run_fault_counter(sandbox, 3, "--inject", "device_fatal@2") == [
        "2: event local catastrophic error, active",
        "2: fatal error",
        "3: fatal error",
    ]


def test_event_at_zero_is_raised_on_open(sandbox: Sandbox) -> None:
    assert run_fault_counter(sandbox, 3, "--inject", "lid_change@0") == [
        "0: event LID change, active"
    ]


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        ("retry@3", "expected one of loc_len_err"),
        ("retry_exc_err", "has no @WHEN"),
        ("retry_exc_err@0", "expected at least 1"),
        ("retry_exc_err@-1", "neither"),
        ("retry_exc_err@101%", "neither"),
        ("retry_exc_err@nan", "neither"),
        ("retry_exc_err@1,000", "has no @WHEN"),
        ("retry_exc_err@1%,seed=x", "unsigned integer"),
        ("seed=1", "names no fault"),
        ("\x1b[2J@1", r"\x1b[2J"),
    ],
)
def test_invalid_plan_is_rejected_before_exec(sandbox: Sandbox, plan: str, cause: str) -> None:
    result = sandbox.run("pinbell", "run", "--inject", plan, "echo", "started", status=2)
    assert cause in result.stderr
    assert not result.stdout


def test_invalid_variable_fails_open_device(sandbox: Sandbox) -> None:
    command = ("pinbell", "run", sandbox.compile("fault_counter.c"), "1")
    assert "PINBELL_INJECT" in sandbox.run(*command, status=1, PINBELL_INJECT="oops").stderr
