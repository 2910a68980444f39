"""The `pinbell` command."""

from __future__ import annotations

import shutil
import signal
from pathlib import Path

import pytest
from sandbox import HERE, Sandbox


def read_child_variable(
    sandbox: Sandbox, name: str, *launcher: str | Path, **variables: str
) -> str:
    command = (*launcher, "pinbell", "run", "printenv", name)
    return sandbox.run(*command, **variables).stdout.rstrip("\n")


def test_version_matches_version_file(sandbox: Sandbox) -> None:
    version = (HERE.parents[1] / "VERSION").read_text()
    assert sandbox.run("pinbell", "--version").stdout == f"pinbell {version}"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Subcommands|SUBCOMMANDS"),
        (["walk"], "walk"),
        (["run"], "requires a program"),
        (["run", "--fast", "true"], "--fast"),
    ],
)
def test_bad_usage_is_explained(sandbox: Sandbox, arguments: list[str], message: str) -> None:
    stderr = sandbox.run("pinbell", *arguments, status=2).stderr
    assert any(choice in stderr for choice in message.split("|"))


@pytest.mark.parametrize("separator", [[], ["--"]])
def test_arguments_are_passed_unchanged(sandbox: Sandbox, separator: list[str]) -> None:
    arguments = ["--help", "--version", "-h", "--", "run", "", "a b", "++", "[x,y]", "--a=b", "é\n"]
    result = sandbox.run("pinbell", "run", *separator, "printf", "%s\\0", *arguments)
    assert result.stdout.split("\0")[:-1] == arguments


@pytest.mark.parametrize(("script", "status"), [("exit 42", 42), ("kill $$", -signal.SIGTERM)])
def test_exit_status_is_propagated(sandbox: Sandbox, script: str, status: int) -> None:
    sandbox.run("pinbell", "run", "sh", "-c", script, status=status)


def test_missing_program_gives_127(sandbox: Sandbox) -> None:
    assert "'no-such-thing'" in sandbox.run("pinbell", "run", "no-such-thing", status=127).stderr


def test_unrunnable_program_gives_126(sandbox: Sandbox) -> None:
    (sandbox.directory / "text").touch()
    assert "Permission denied" in sandbox.run("pinbell", "run", "./text", status=126).stderr


def test_missing_preload_is_reported(sandbox: Sandbox) -> None:
    executable = shutil.copy(sandbox.pinbell, sandbox.directory)
    assert sandbox.preload.name in sandbox.run(executable, "run", "true", status=126).stderr


def test_preload_is_found_through_a_link_to_the_command(sandbox: Sandbox) -> None:
    (sandbox.directory / "link").symlink_to(sandbox.pinbell)
    assert "pinbell0" in sandbox.run("./link", "run", "ibv_devices").stdout


def test_preload_is_appended(sandbox: Sandbox) -> None:
    preloads = read_child_variable(
        sandbox, "LD_PRELOAD", LD_PRELOAD="libm.so.6 libdl.so.2:librt.so.1"
    )
    assert preloads == f"libm.so.6:libdl.so.2:librt.so.1:{sandbox.preload}"


@pytest.mark.parametrize("name", ["LD_PRELOAD", "ASAN_OPTIONS", "TSAN_OPTIONS"])
def test_nested_run_is_idempotent(sandbox: Sandbox, name: str) -> None:
    assert read_child_variable(sandbox, name, "pinbell", "run") == read_child_variable(
        sandbox, name
    )


def test_log_level_defaults_to_warn(sandbox: Sandbox) -> None:
    assert read_child_variable(sandbox, "PINBELL_LOG") == "warn"
    assert read_child_variable(sandbox, "PINBELL_LOG", PINBELL_LOG="off") == "off"


def test_sanitizer_options_are_kept(sandbox: Sandbox) -> None:
    options = read_child_variable(sandbox, "ASAN_OPTIONS", ASAN_OPTIONS="exitcode=9")
    assert options == "verify_asan_link_order=0:exitcode=9"
    assert (
        read_child_variable(sandbox, "TSAN_OPTIONS", TSAN_OPTIONS="suppressions=my")
        == "suppressions=my"
    )


@pytest.mark.parametrize("name", ["with space", "with:colon", "$LIB"])
def test_install_path_may_contain_loader_metacharacters(sandbox: Sandbox, name: str) -> None:
    moved = sandbox.directory / name
    for part in ("bin", "lib"):
        shutil.copytree(sandbox.prefix / part, moved / part, symlinks=True)
    moved.chmod(0o755)
    script = "cd / && ibv_devices && printenv LD_PRELOAD"
    result = sandbox.run(moved / "bin/pinbell", "run", "sh", "-c", script)
    Path(result.stdout.splitlines()[-1]).parent.unlink()
    assert "pinbell0" in result.stdout
    assert not result.stderr
