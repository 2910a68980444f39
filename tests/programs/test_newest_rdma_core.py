"""The same preload build supports programs built against the newest rdma-core."""

from __future__ import annotations

import subprocess
from pathlib import Path

from sandbox import HERE, Sandbox, count_transferred_bytes, find_tool


def compile_against(conda: Path, sandbox: Sandbox, source: str) -> Path:
    return sandbox.compile(source, f"-I{conda}/include", f"-L{conda}/lib", f"-Wl,-R,{conda}/lib")


def test_transfer_uses_pinbell(sandbox: Sandbox, conda: Path) -> None:
    program = compile_against(conda, sandbox, "transfer.c")
    assert str(conda) in sandbox.run("pinbell", "run", "ldd", program).stdout
    assert (
        count_transferred_bytes(sandbox.run("pinbell", "run", program, PINBELL_LOG="info").stderr)
        > 0
    )


def test_verbs_added_after_v44(sandbox: Sandbox, conda: Path) -> None:
    sandbox.run("pinbell", "run", compile_against(conda, sandbox, "verbs_after_v44.c"))


def test_devinfo_queries_gid_type(sandbox: Sandbox, conda: Path) -> None:
    assert "GID[  0]" in sandbox.run("pinbell", "run", conda / "bin/ibv_devinfo", "-v").stdout


def test_local_declarations_match_headers(conda: Path) -> None:
    userspace = HERE.parents[1] / "userspace"
    include_flags = [
        f"-I{directory}" for directory in (conda / "include", userspace, userspace / "include")
    ]
    source = userspace / "preload/verbs_after_v44.cpp"
    subprocess.run(
        [find_tool("g++"), "-std=c++23", "-fsyntax-only", *include_flags, source], check=True
    )
