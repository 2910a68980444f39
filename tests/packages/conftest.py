"""Image fixtures, one for each installation stage. Each is built on first use, and is immutable."""

from __future__ import annotations

import functools
import http.server
import os
import platform
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import debian
import pytest
from image import Image
from release import CHECKOUT, Release, make_dist

CACHE = Path("/var/cache/pinbell/packages")
TOOLCHAIN_DIRECTORY = Path("/var/cache/pinbell/toolchain")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--keep", type=Path, help="keep the stages in this directory, and reuse them")


@pytest.fixture(scope="session")
def work_directory(request: pytest.FixtureRequest) -> Iterator[Path]:
    is_debian_12 = 'PRETTY_NAME="Debian GNU/Linux 12' in Path("/etc/os-release").read_text()
    if os.geteuid() != 0 or not is_debian_12 or platform.machine() != "x86_64":
        pytest.exit("the packages' tests need root, on Debian 12 for x86-64", returncode=1)
    os.umask(0o022)
    CACHE.mkdir(parents=True, exist_ok=True)
    if kept_directory := request.config.getoption("--keep"):
        kept_directory.mkdir(exist_ok=True)
        yield kept_directory.resolve()
    else:
        with tempfile.TemporaryDirectory(prefix="run-", dir=CACHE) as name:
            yield Path(name)


@pytest.fixture
def copy_image(work_directory: Path) -> Iterator[Callable[[Image], Image]]:
    """Returns a function that copies an image for the duration of one test."""
    with tempfile.TemporaryDirectory(prefix="test-", dir=work_directory) as name:
        yield lambda image: image.add_layer(Path(tempfile.mkdtemp(dir=name)))


@pytest.fixture(scope="session")
def release(work_directory: Path) -> Release:
    return make_dist(CHECKOUT, work_directory / "srv")


@pytest.fixture(scope="session")
def upgrade(release: Release, tmp_path_factory: pytest.TempPathFactory) -> Release:
    return release.make_next_release(tmp_path_factory.mktemp("sources"))


@pytest.fixture(scope="session")
def toolchain() -> dict[str, Path]:
    """The mount that gives an image GCC 16 and CMake 4.4. No image layer contains them."""
    for tool, path in (("gcc", "bin/g++"), ("cmake", "cmake")):
        if not (TOOLCHAIN_DIRECTORY / path).exists():
            subprocess.run((CHECKOUT / "scripts/toolchain", "install", tool), check=True)
    return {str(TOOLCHAIN_DIRECTORY): TOOLCHAIN_DIRECTORY}


@pytest.fixture(scope="session")
def container(work_directory: Path, release: Release) -> Image:
    return debian.get_minimal_image(CACHE).add_layer(
        work_directory / "container", {"/srv": release.directory}
    )


@pytest.fixture(scope="session")
def bare(work_directory: Path, release: Release) -> Image:
    """A bootable system with scripts/provision, and no other pinbell file."""
    image = debian.get_bootable_image(CACHE).add_layer(
        work_directory / "bare", {"/srv": release.directory}
    )
    image.run_on_host("cp", str(CHECKOUT / "scripts/provision"), "usr/local/bin")
    return image


@pytest.fixture(scope="session")
def provisioned(
    work_directory: Path, bare: Image, release: Release, toolchain: dict[str, Path]
) -> Image:
    """After `provision setup`, from a URL."""

    def run_setup(image: Image) -> None:
        handler = functools.partial(
            http.server.SimpleHTTPRequestHandler, directory=release.directory
        )
        with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            image.run(release.make_setup_command(f"http://127.0.0.1:{server.server_port}"))
            server.shutdown()
        image.run("install -D -m 644 -t /srv/packages /var/lib/pinbell/packages/*.deb")
        image.run("chown member /srv/packages")

    return bare.add_layer(work_directory / "with-toolchain", toolchain).add_cached_layer(
        work_directory / "provisioned", run_setup
    )


def build_as_member(image: Image, release: Release, script: str) -> None:
    image.run(
        f"""mkdir -p 'my sources' && cd 'my sources' && tar -xf /srv/{release.archive}
        BUILD=/srv pinbell-{release.version}/packaging/{script}""",
        user="member",
    )


@pytest.fixture(scope="session")
def builder(work_directory: Path, provisioned: Image, release: Release, upgrade: Release) -> Image:
    """Has built the upgrade's debs, and the rpms of both versions, without root."""

    def build(image: Image) -> None:
        image.run(f"{debian.INSTALL} rpm")
        build_as_member(image, upgrade, "build-deb-packages.sh")
        # Debian's rpm has no hardening flags, so it uses dpkg's.
        image.run(
            """cat >/etc/profile.d/flags.sh <<'END'
get='env DEB_BUILD_MAINT_OPTIONS=hardening=+all DEB_CXXFLAGS_MAINT_STRIP=-g dpkg-buildflags --get'
export CXXFLAGS="$($get CXXFLAGS) $($get CPPFLAGS)" LDFLAGS="$($get LDFLAGS)"
END"""
        )
        for each_release in (release, upgrade):
            build_as_member(image, each_release, "build-rpm-packages.sh --nodeps")

    return provisioned.add_cached_layer(work_directory / "builder", build)


@pytest.fixture(scope="session")
def disk(
    work_directory: Path, provisioned: Image, builder: Image, release: Release, upgrade: Release
) -> Path:
    """The provisioned image, with every package in /srv and what the VM's tests use."""

    def add_files(image: Image) -> None:
        image.run(f"{debian.INSTALL} rpm ibverbs-utils && usermod -aG pinbell member")
        # An emulated compiler is slow, so the VM gets a ccache that holds both modules.
        modules = work_directory / "module-ccache"
        modules.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=work_directory) as name:
            warmup_image = image.add_layer(Path(name), {"/var/cache/ccache": modules})
            for each_release in (upgrade, release):
                warmup_image.run(f"dpkg -i {each_release.get_deb_path('pinbell-dkms')}")
        # From here on, the packages' scripts must be allowed to start and stop the service.
        image.run("rm /usr/sbin/policy-rc.d")
        image.run_on_host("rm", "-rf", "var/cache/pinbell")  # the toolchain's mount point
        image.run_on_host("cp", "-aT", str(modules), "var/cache/ccache")
        image.run_on_host("cp", "-aT", str(release.directory), "srv")

    return provisioned.add_cached_layer(work_directory / "bootable", add_files).export(
        work_directory / "disk"
    )
