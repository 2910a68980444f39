"""scripts/provision, up to the first step that needs root. tests/packages covers the rest."""

from __future__ import annotations

import hashlib
import http.server
import io
import shutil
import tarfile
import threading
from collections.abc import Iterator
from pathlib import Path

import pytest
from sandbox import HERE, Sandbox

ACCEPTED = "setup needs root"


def make_archive(**files: str) -> bytes:
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"pinbell/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return content.getvalue()


def compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


ARCHIVE = make_archive(VERSION="1.2.3\n", MANIFEST="VERSION\n")
CHECKSUM = compute_checksum(ARCHIVE)


class Server(http.server.HTTPServer):
    """Serves the archive, after truncating the first `failures` downloads."""

    failures = 0
    requests = 0

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/my files/[1].tar.gz?a=b&c"


class Handler(http.server.BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        self.server.requests += 1
        self.send_response(200)
        self.send_header("Content-Length", str(len(ARCHIVE)))
        self.end_headers()
        self.wfile.write(ARCHIVE if self.server.requests > self.server.failures else ARCHIVE[:9])


@pytest.fixture
def server() -> Iterator[Server]:
    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


class Provisioner:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.cached_archive = sandbox.directory / "my state/pinbell-1.2.3.tar.gz"
        shutil.copy(HERE.parents[1] / "scripts/provision", sandbox.directory)
        self.mock_program("sleep", "")

    def mock_program(self, program: str, script: str) -> None:
        (self.sandbox.directory / program).write_text(f"#!/bin/sh\n{script}\n")
        (self.sandbox.directory / program).chmod(0o755)

    def run(self, *arguments: str | Path, status: int = 1) -> str:
        command = ("./provision", "--state", self.cached_archive.parent, *arguments)
        path = f"{self.sandbox.directory}:/usr/bin:/bin"
        return self.sandbox.run(*command, status=status, PATH=path).stderr

    def setup(
        self, source: str, checksum: str = CHECKSUM, version: str = "1.2.3", status: int = 1
    ) -> str:
        options = ("--archive", source, f"--version={version}", "--sha256", checksum)
        return self.run("setup", *options, status=status)


@pytest.fixture
def provisioner(sandbox: Sandbox) -> Provisioner:
    return Provisioner(sandbox)


def test_archive_is_fetched_only_once(provisioner: Provisioner, server: Server) -> None:
    for _ in range(2):
        assert ACCEPTED in provisioner.setup(server.url)
    assert (server.requests, provisioner.cached_archive.read_bytes()) == (1, ARCHIVE)


@pytest.mark.parametrize(("failures", "message"), [(3, ACCEPTED), (4, "cannot download")])
def test_download_is_retried_three_times(
    provisioner: Provisioner, server: Server, failures: int, message: str
) -> None:
    server.failures = failures
    assert message in provisioner.setup(server.url)
    assert (server.requests, provisioner.cached_archive.exists()) == (4, message == ACCEPTED)


def test_wrong_checksum_is_rejected_and_cache_is_kept(
    provisioner: Provisioner, server: Server
) -> None:
    wrong = compute_checksum(b"")
    assert f"has {CHECKSUM}, not {wrong}" in provisioner.setup(server.url, wrong)
    assert not provisioner.cached_archive.exists()
    provisioner.setup(server.url)
    assert "wrong checksum" in provisioner.setup(server.url, wrong)
    assert provisioner.cached_archive.read_bytes() == ARCHIVE


@pytest.mark.parametrize(
    "checksum", [CHECKSUM.upper(), f"sha256:{CHECKSUM}", f" {CHECKSUM}  pinbell.tar.gz\n"]
)
def test_checksum_and_version_formats_are_normalized(
    provisioner: Provisioner, checksum: str
) -> None:
    name = "-it's $(here) a:b.tgz"
    (provisioner.sandbox.directory / name).write_bytes(ARCHIVE)
    assert ACCEPTED in provisioner.setup(name, checksum, "v1.2.3")
    assert provisioner.cached_archive.read_bytes() == ARCHIVE


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<html>Not found</html>", "is not a tar archive"),
        (make_archive(README=""), "is not an archive from pinbell's"),
        (make_archive(VERSION="1.2.4\n", MANIFEST=""), "holds version 1.2.4, not 1.2.3"),
    ],
    ids=["text", "other-sources", "other-version"],
)
def test_invalid_archive_is_rejected(
    provisioner: Provisioner, content: bytes, message: str
) -> None:
    (provisioner.sandbox.directory / "file").write_bytes(content)
    assert message in provisioner.setup("file", compute_checksum(content))
    assert not provisioner.cached_archive.exists()


def test_invalid_arguments_are_reported(provisioner: Provisioner) -> None:
    assert "cannot read the archive 'absent'" in provisioner.setup("absent")
    assert "64 hexadecimal digits" in provisioner.setup("file", CHECKSUM[:-1], status=2)
    assert "'../1' is not a version" in provisioner.setup("file", version="../1", status=2)
    assert "--archive needs a value" in provisioner.run("setup", "--archive", status=2)
    assert "setup needs --archive" in provisioner.run("setup", status=2)
    assert "'install' is not a step" in provisioner.run("install", status=2)


@pytest.mark.parametrize("step", ["configure", "verify"])
def test_step_requires_setup(provisioner: Provisioner, step: str) -> None:
    assert "run 'provision setup' first" in provisioner.run(step)


def test_unsupported_architecture_is_skipped(provisioner: Provisioner, server: Server) -> None:
    provisioner.mock_program("uname", "echo riscv64")
    assert "riscv64) is not supported; nothing was done" in provisioner.setup(server.url, status=0)
    assert (server.requests, provisioner.cached_archive.parent.exists()) == (0, False)


DEBS = ("pinbell-dkms", "libpinbell1", "libpinbell-dev", "pinbell-tests", "pinbell")
PACKAGE_DIRECTORY = "-it's [my] $(packages)"


def create_debs(provisioner: Provisioner, version: str, platform: str = "Debian12") -> list[Path]:
    """Empty files: the provisioner reads none of them before it needs root."""
    provisioner.mock_program("dpkg", "echo amd64")
    directory = provisioner.sandbox.directory / PACKAGE_DIRECTORY
    directory.mkdir(exist_ok=True)
    paths = [directory / f"{name}_{version}-1_amd64.{platform}.deb" for name in DEBS]
    for path in paths:
        path.touch()
    return paths


def set_up_prebuilt(provisioner: Provisioner, *options: str, status: int = 1) -> str:
    return provisioner.run("setup", "--packages", f"{PACKAGE_DIRECTORY}/", *options, status=status)


def test_prebuilt_packages_need_no_version_or_matching_platform(provisioner: Provisioner) -> None:
    create_debs(provisioner, "1.2.3", "Ubuntu22_04")
    assert ACCEPTED in set_up_prebuilt(provisioner)


def test_several_prebuilt_versions_need_the_version_option(provisioner: Provisioner) -> None:
    create_debs(provisioner, "1.2.3")
    create_debs(provisioner, "1.10.0")
    assert "has the versions 1.2.3 1.10.0; choose one with --version" in set_up_prebuilt(
        provisioner
    )
    assert ACCEPTED in set_up_prebuilt(provisioner, "--version", "v1.10.0")
    assert "has no pinbell-dkms_1.2-1_amd64" in set_up_prebuilt(provisioner, "--version", "1.2")


def test_incomplete_or_ambiguous_prebuilt_packages_are_rejected(provisioner: Provisioner) -> None:
    assert "is not a readable directory" in set_up_prebuilt(provisioner)
    paths = create_debs(provisioner, "1.2.3")
    paths[1].unlink()
    assert "has no libpinbell1_1.2.3-1_amd64" in set_up_prebuilt(provisioner)
    create_debs(provisioner, "1.2.3", "Debian13")
    assert "pinbell-dkms 1.2.3 for several platforms" in set_up_prebuilt(provisioner)
    assert "cannot be combined" in set_up_prebuilt(provisioner, "--archive", "file", status=2)
