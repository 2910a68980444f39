"""The dlopen and path hooks expose pinbell0, and do not affect any other name."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path

import pytest
from sandbox import Sandbox, count_transferred_bytes

DEVICE_NODE = "/dev/infiniband/pinbell0"
SYSFS_PATH = "/sys/class/infiniband/pinbell0"
OTHER_PATHS = [
    *("null", "", ".", "/", "/dev/zero", "/etc/passwd", "/etc/passwd/", "/root/x", "x" * 5000),
    *("/dev/infiniband", DEVICE_NODE[:-1], DEVICE_NODE + "0", DEVICE_NODE + "/", DEVICE_NODE[1:]),
    *(
        "/sys/class/infiniband",
        SYSFS_PATH[:-1],
        SYSFS_PATH + "0",
        SYSFS_PATH[1:],
        "/sys/class/net/lo",
    ),
]
PROBE_FLAGS = [(), ("-DEARLY",), ("-fsanitize=address",), ("-fsanitize=thread",)]


def run_with_hooks(sandbox: Sandbox, *command: str | Path, **variables: str) -> str:
    return sandbox.run("setarch", "-R", "pinbell", "run", *command, **variables).stdout


@pytest.mark.parametrize(
    "variables",
    [
        {"LIBRARY": "libibverbs.so"},
        {"LIBRARY": "libibverbs.so.1"},
        {"LIBRARY": "libibverbs.so.1", "UNVERSIONED": "1"},
        {"LIBRARY": subprocess.getoutput("gcc -print-file-name=libibverbs.so.1")},
    ],
    ids=["development name", "soname", "dlsym", "full path"],
)
def test_dlopen_of_libibverbs_resolves_to_pinbell(
    sandbox: Sandbox, variables: dict[str, str]
) -> None:
    program = sandbox.compile("transfer.c", "-include", "dlopen_verbs.h")
    result = sandbox.run("pinbell", "run", program, PINBELL_LOG="info", **variables)
    assert count_transferred_bytes(result.stderr) > 0


def test_dlopen_works_under_address_sanitizer(sandbox: Sandbox) -> None:
    program = sandbox.compile("transfer.c", "-include", "dlopen_verbs.h", "-fsanitize=address")
    assert run_with_hooks(sandbox, program, LIBRARY="libibverbs.so") == "transferred\n"


def test_dlopen_keeps_caller_search_path(sandbox: Sandbox) -> None:
    loader = shutil.copy(
        sandbox.compile("loader.c", "-Wl,--enable-new-dtags,-R,$ORIGIN/private"), sandbox.directory
    )
    (sandbox.directory / "private").mkdir(mode=0o755)
    files = ["by-runpath.so", "by-origin.so", "libibverbs.so.10", "my-libibverbs.so"]
    for file in files:
        shutil.copy(
            sandbox.compile("loader.c", "-shared", "-fPIC"), sandbox.directory / "private" / file
        )
    names = ["missing.so", files[0], f"$ORIGIN/private/{files[1]}", *files[2:]]
    missing, *found = run_with_hooks(sandbox, loader, *names).splitlines()
    assert missing.startswith("missing.so: cannot open")
    assert found == [str(sandbox.directory / "private" / file) for file in files]


@pytest.mark.parametrize("flags", PROBE_FLAGS, ids=str)
def test_device_node_and_sysfs_paths_exist(sandbox: Sandbox, flags: tuple[str, ...]) -> None:
    paths = (DEVICE_NODE, SYSFS_PATH, f"{SYSFS_PATH}/device/net/", f"{SYSFS_PATH}/ports")
    assert run_with_hooks(
        sandbox, sandbox.compile("path_probe.c", *flags), *paths
    ).splitlines() == [
        "character character character character readable ENOTDIR",
        "directory directory directory directory readable listed",
        "directory directory directory directory readable listed",
        "ENOENT ENOENT ENOENT ENOENT ENOENT ENOENT",
    ]


@pytest.mark.parametrize("flags", PROBE_FLAGS, ids=str)
def test_other_paths_are_untouched(sandbox: Sandbox, flags: tuple[str, ...]) -> None:
    command = (sandbox.compile("path_probe.c", *flags), *OTHER_PATHS)
    expected = sandbox.run("setarch", "-R", *command).stdout
    assert len(expected.splitlines()) == len(OTHER_PATHS)
    assert run_with_hooks(sandbox, *command) == expected


def test_network_interface_is_loopback(sandbox: Sandbox) -> None:
    assert run_with_hooks(sandbox, "ls", f"{SYSFS_PATH}/device/net/") == "lo\n"
