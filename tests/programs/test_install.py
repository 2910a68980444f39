"""`make install`, `make dist` and the packages' names. tests/packages has the packages."""

from __future__ import annotations

import os
import shlex
import subprocess
import tarfile
from pathlib import Path

import pytest
from sandbox import HERE, TIMEOUT_S, Sandbox, find_tool

CHECKOUT = HERE.parents[1]
VERSION = (CHECKOUT / "VERSION").read_text().strip()
ARCHIVE = f"pinbell-{VERSION}.tar.gz"


def run_command(
    *command: str | Path, cwd: Path = CHECKOUT, status: int = 0, **variables: str
) -> str:
    result = subprocess.run(
        command,
        cwd=cwd,
        env={**os.environ, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=TIMEOUT_S,
    )
    assert result.returncode == status, result.stdout
    return result.stdout


@pytest.fixture
def install(request: pytest.FixtureRequest) -> tuple[str, ...]:
    return "make", "install", f"BUILD={request.config.getoption('--build').resolve()}"


def find_single_file(directory: Path, name: str) -> Path:
    (path,) = directory.rglob(name)
    return path


def test_destdir_stages_files_that_name_only_the_prefix(
    install: tuple[str, ...], tmp_path: Path
) -> None:
    stage = tmp_path / "it's $HOME; a stage"
    for prefix in ("/opt/first", "/opt/second"):
        run_command(*install, f"DESTDIR={stage}", f"PREFIX={prefix}")
        assert (
            f"prefix={prefix}\n" in find_single_file(stage / prefix[1:], "pinbell.pc").read_text()
        )
    assert sorted(path.name for path in stage.glob("*/*")) == ["first", "second"]
    for name in ("pinbell.1", "pinbell_alloc.3", "pinbell.h", "libpinbell-tsan.supp", "lo"):
        find_single_file(stage / "opt/first", name)
    for file in filter(Path.is_file, stage.rglob("*")):
        assert os.fsencode(stage) not in file.read_bytes()


def test_relative_prefix_is_rejected(install: tuple[str, ...]) -> None:
    assert "PREFIX must begin with /" in run_command(*install, "PREFIX=~/pinbell", status=2)


def test_installed_copy_works(install: tuple[str, ...], sandbox: Sandbox) -> None:
    prefix = sandbox.directory / "my tools"
    run_command(*install, f"PREFIX={prefix}")
    assert "pinbell0" in sandbox.run(prefix / "bin/pinbell", "run", "ibv_devices").stdout
    sandbox.run(prefix / "bin/pinbell_copybw", "--size", "64", "--iterations", "10")

    examples = find_single_file(prefix, "examples")
    directory = str(find_single_file(prefix, "pkgconfig"))
    flags = run_command(
        "pkg-config", "--cflags", "--libs", "pinbell-preload", PKG_CONFIG_PATH=directory
    )
    strict = ("-Wall", "-Wextra", "-Werror")
    run_command(
        "cc", *strict, examples / "rdma_write.c", *shlex.split(flags), cwd=sandbox.directory
    )
    run_command(
        find_tool("cmake"), "-S", examples, "-B", sandbox.directory, f"-DCMAKE_PREFIX_PATH={prefix}"
    )
    run_command(find_tool("cmake"), "--build", sandbox.directory)
    for program in ("./a.out", "./rdma_write"):
        assert "pinbell0 moved 1048576 bytes" in sandbox.run(program).stdout
    assert sandbox.run("./tensors").stdout == "20 21 0 1 saved\n"


def test_installed_preload_rpath_is_origin_only(install: tuple[str, ...], tmp_path: Path) -> None:
    """Anything else would hide the libibverbs that a program brings with it."""
    run_command(*install, f"DESTDIR={tmp_path}", "PREFIX=/usr")
    for name in ("libpinbell-preload.so", "libpinbell-verbs.so"):
        dynamic = run_command("readelf", "--dynamic", find_single_file(tmp_path, name), LC_ALL="C")
        assert "Library rpath: [$ORIGIN]" in dynamic
        assert "RUNPATH" not in dynamic


def test_dist_archive_is_reproducible(tmp_path: Path) -> None:
    first = tmp_path / "first one"
    run_command("make", "dist", f"BUILD={first}")
    run_command("sha256sum", "--check", f"{ARCHIVE}.sha256", cwd=first)
    run_command("tar", "-xf", ARCHIVE, cwd=first)
    sources = first / f"pinbell-{VERSION}"
    (sources / "kernel/left-over.o").touch()
    run_command("make", "dist", cwd=sources)
    assert (sources / "build" / ARCHIVE).read_bytes() == (first / ARCHIVE).read_bytes()
    with tarfile.open(first / ARCHIVE) as archive:
        assert archive.getmember(f"{sources.name}/scripts/provision").mode == 0o755
        assert {name.split("/")[0] for name in archive.getnames()} == {sources.name}

    (sources / "README.md").unlink()
    assert "README.md" in run_command("make", "dist", cwd=sources, status=2)
    assert (sources / "build" / ARCHIVE).read_bytes() == (first / ARCHIVE).read_bytes()


@pytest.mark.parametrize(
    ("kind", "os_release", "platform_tag"),
    [
        ("deb", 'ID=ubuntu\nID_LIKE=debian\nVERSION_ID="22.04"', "Ubuntu22_04"),
        ("deb", 'ID=debian\nVERSION_ID="12"', "Debian12"),
        ("deb", "ID=debian", "unknown_distro"),
        ("rpm", 'ID="rocky"\nID_LIKE="rhel centos fedora"\nVERSION_ID="9.4"', "el9"),
        ("rpm", 'ID="rhel"\nID_LIKE="fedora"\nVERSION_ID="10.0"', "el10"),
        ("rpm", 'ID="amzn"\nID_LIKE="fedora"\nVERSION_ID="2023"', "amzn2023"),
        ("rpm", "ID=fedora\nVERSION_ID=42", "fc42"),
        ("rpm", 'ID=debian\nVERSION_ID="12"', "unknown_distro"),
        ("rpm", "", "unknown_distro"),
    ],
)
def test_platform_tag_follows_os_release(
    tmp_path: Path, kind: str, os_release: str, platform_tag: str
) -> None:
    (tmp_path / "os-release").write_text(os_release)
    assert run_command("packaging/platform", kind, tmp_path / "os-release") == f"{platform_tag}\n"
