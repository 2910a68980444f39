"""The two build scripts, and lintian and rpmlint on their packages."""

from collections.abc import Callable
from pathlib import Path

import pytest
from debian import INSTALL, build_unstable_image
from image import Image
from release import DEBS, Release

ImageCopier = Callable[[Image], Image]


@pytest.fixture(scope="module")
def checker(work_directory: Path, builder: Image) -> Image:
    return builder.add_cached_layer(
        work_directory / "checker", lambda image: image.run(f"{INSTALL} lintian rpmlint")
    )


def make_extract_command(release: Release) -> str:
    return f"cd /tmp && tar -xf /srv/{release.archive} && cd pinbell-{release.version}"


def test_package_file_names_follow_convention(
    builder: Image, release: Release, upgrade: Release
) -> None:
    expected = set()
    for each_release in (release, upgrade):
        expected |= {*map(each_release.get_deb_path, DEBS), *each_release.get_rpm_paths().split()}
    assert set(builder.run("ls /srv/packages/*").split()) == expected


@pytest.mark.parametrize(("kind", "missing"), [("deb", "dpkg-dev"), ("rpm", "rpm-build")])
def test_build_error_names_missing_tool(
    bare: Image, copy_image: ImageCopier, release: Release, kind: str, missing: str
) -> None:
    script = f"{make_extract_command(release)} && packaging/build-{kind}-packages.sh"
    assert f"missing build dependency: {missing}" in copy_image(bare).run_expecting_failure(script)


def test_build_error_names_missing_library(
    builder: Image, copy_image: ImageCopier, release: Release
) -> None:
    image = copy_image(builder)
    image.run(f"dpkg --purge libcli11-dev && {make_extract_command(release)}")
    output = image.run_expecting_failure("/tmp/pinbell-*/packaging/build-deb-packages.sh")
    assert "missing build dependencies: libcli11-dev;" in output
    assert " cli11-devel " in image.run_expecting_failure(
        "/tmp/pinbell-*/packaging/build-rpm-packages.sh"
    )


def test_lintian_finds_no_error(checker: Image, release: Release) -> None:
    debs = " ".join(map(release.get_deb_path, DEBS))
    checker.run(f"lintian --fail-on error --show-overrides {debs}", user="member")


def test_rpmlint_finds_no_error(checker: Image, copy_image: ImageCopier, release: Release) -> None:
    rpmlint = f"rpmlint --rpmlintrc packaging/rpm/rpmlintrc {release.get_rpm_paths()}"
    script = f"{make_extract_command(release)} && {rpmlint}"
    output = copy_image(checker).run(script, user="member")
    assert "3 packages and 0 specfiles checked; 0 errors" in output


def test_rpm_requirements_are_satisfiable(builder: Image, release: Release) -> None:
    """The VM must install them with --nodeps, since Debian's rpm database is empty."""
    needed, provided = (
        {
            line.split()[0]
            for line in builder.run(f"rpm -qp --{relation} {release.get_rpm_paths()}").splitlines()
        }
        for relation in ("requires", "provides")
    )
    assert "libpinbell.so.1()(64bit)" in needed
    assert {name for name in needed if "pinbell" in name and name[0] != "/"} <= provided
    assert {"dkms", "libibverbs.so.1()(64bit)", "librdmacm.so.1()(64bit)"} <= needed - provided


def test_module_rpm_requires_headers_of_any_kernel_variant(
    builder: Image, release: Release
) -> None:
    assert (
        "kernel-devel-uname-r"
        in builder.run(f"rpm -qp --requires {release.get_rpm_paths()}").split()
    )


def test_build_without_toolchain_suggests_prebuilt_packages(
    bare: Image, copy_image: ImageCopier, release: Release
) -> None:
    image = copy_image(bare)
    output = image.run_expecting_failure(release.make_setup_command())
    assert "pinbell needs GCC 16 or later, and /usr/lib/ccache/g++ is 12" in output
    assert "setup --packages DIRECTORY' needs no compiler" in output
    assert not image.has_path("/var/lib/pinbell/provisioned")


def test_debs_build_and_run_on_debian_unstable(
    work_directory: Path, copy_image: ImageCopier, release: Release, toolchain: dict[str, Path]
) -> None:
    """With that suite's compiler and libraries, and warnings as errors."""
    cmake = {f"{inside}/cmake": outside / "cmake" for inside, outside in toolchain.items()}
    image = copy_image(
        build_unstable_image(work_directory / "unstable", {"/srv": release.directory, **cmake})
    )
    image.run(
        f"""{make_extract_command(release)} && apt-get -qq update
        apt-get -qq -y --no-install-recommends build-dep ./packaging
        DEB_CXXFLAGS_APPEND=-Werror packaging/build-deb-packages.sh
        {INSTALL} ./build/packages/{{libpinbell1,pinbell-tests,pinbell}}_*.deb"""
    )
    assert " 0 failed" in image.run("pinbell run pinbell_sanity")
