"""Installing into an image, whose kernel is not the running one."""

from collections.abc import Callable

import pytest
from debian import FLAVOUR, INSTALL
from image import Image
from release import CHECKOUT, DEBS, Release

ImageCopier = Callable[[Image], Image]
PURGE = f"dpkg --purge {' '.join(DEBS)}"


def get_kernel_release(image: Image) -> str:
    return image.run("ls /lib/modules")


def get_module_version(image: Image) -> str:
    return image.run(f"modinfo -k {get_kernel_release(image)} -F version pinbell")


def test_setup_builds_module_for_image_kernel(provisioned: Image, release: Release) -> None:
    kernel = get_kernel_release(provisioned)
    assert provisioned.run(f"modinfo -k {kernel} -F vermagic pinbell").startswith(kernel)
    assert provisioned.query_service("is-enabled") == "disabled"
    record = provisioned.run("cat /var/lib/pinbell/provisioned")
    assert record == f"version={release.version}\nservice=pinbell.service"
    provisioned.run(f"dpkg -s linux-headers-{FLAVOUR}")


def test_all_components_have_same_version(provisioned: Image, release: Release) -> None:
    assert get_module_version(provisioned) == release.version
    assert provisioned.run("dkms status").startswith(f"pinbell/{release.version},")
    assert provisioned.run("pinbell --version") == f"pinbell {release.version}"
    assert provisioned.run("pkg-config --modversion pinbell") == release.version
    versions = provisioned.run(f"dpkg-query -W -f '${{Version}} ' {' '.join(DEBS)}")
    assert versions.split() == [f"{release.version}-1"] * len(DEBS)


def test_setup_is_idempotent(provisioned: Image, copy_image: ImageCopier, release: Release) -> None:
    image = copy_image(provisioned)
    log = image.run("sha256sum /var/log/dpkg.log")
    assert image.run(release.make_setup_command("/nonexistent")).count(
        "is already installed"
    ) == len(DEBS)
    assert image.run("sha256sum /var/log/dpkg.log") == log
    assert image.query_service("is-enabled") == "disabled"


def test_setup_resumes_after_interruption(
    provisioned: Image, copy_image: ImageCopier, release: Release
) -> None:
    image = copy_image(provisioned)
    image.run(
        f"""dpkg --purge pinbell && dpkg --unpack {release.get_deb_path("pinbell-dkms")}
        systemctl enable pinbell && rm /var/lib/pinbell/provisioned
        truncate --size 100 /var/lib/pinbell/{release.archive}"""
    )
    output = image.run(release.make_setup_command())
    assert "libpinbell1 " + release.version + " is already installed" in output
    assert "dpkg-buildpackage" not in output
    assert image.run("dpkg --audit; pinbell --version") == f"pinbell {release.version}"
    assert get_module_version(image) == release.version
    assert image.query_service("is-enabled") == "disabled"


def test_setup_installs_prebuilt_debs_without_gcc_16(
    bare: Image, provisioned: Image, copy_image: ImageCopier, release: Release
) -> None:
    image = copy_image(bare)
    command = f"provision setup --packages /srv/packages --version {release.version}"
    assert "dpkg-buildpackage" not in image.run(command)
    assert (image.query_service("is-enabled"), get_module_version(image)) == (
        "disabled",
        release.version,
    )
    record = image.run("cat /var/lib/pinbell/provisioned")
    assert record == f"version={release.version}\nservice=pinbell.service"
    image.run_expecting_failure("dpkg -s libcli11-dev")
    image.run("pinbell run pinbell_copybw --size 64k && pinbell launch --help")
    assert image.run(command).count("is already installed") == len(DEBS)


def test_setup_keeps_configured_service_enabled(
    provisioned: Image, copy_image: ImageCopier, release: Release
) -> None:
    image = copy_image(provisioned)
    assert "starts at the next boot" in image.run("provision configure")
    assert "is unchanged" in image.run(release.make_setup_command())
    assert image.query_service("is-enabled") == "enabled"


@pytest.mark.parametrize(
    "system", ["ID=alpine", "ID=ubuntu VERSION_ID=20.04", "ID=rhel VERSION_ID=8"]
)
def test_unsupported_system_is_not_modified(
    bare: Image, copy_image: ImageCopier, release: Release, system: str
) -> None:
    image = copy_image(bare)
    image.run(f"echo {system} >/etc/os-release")
    for command in (release.make_setup_command(), "provision configure", "provision verify"):
        assert "not supported; nothing was done" in image.run(command)
    assert not image.has_path("/var/lib/pinbell")


@pytest.mark.parametrize("omitted", ["", "libpinbell-dev"], ids=["with-dev", "without-dev"])
def test_dpkg_installs_debs_one_at_a_time(
    provisioned: Image, copy_image: ImageCopier, release: Release, omitted: str
) -> None:
    image = copy_image(provisioned)
    image.run(PURGE)
    for name in DEBS:
        if name != omitted:
            image.run(f"dpkg -i {release.get_deb_path(name)}")
    assert image.query_service("is-enabled") == "enabled"
    image.run("pinbell run pinbell_copybw --size 64k")


def test_upgrade_keeps_service_disabled(
    builder: Image, copy_image: ImageCopier, upgrade: Release
) -> None:
    image = copy_image(builder)
    image.run(f"dpkg -i {upgrade.get_deb_path('pinbell-dkms')}")
    assert get_module_version(image) == upgrade.version
    assert image.query_service("is-enabled") == "disabled"


def test_install_error_names_missing_headers_package(
    provisioned: Image, copy_image: ImageCopier, release: Release
) -> None:
    image = copy_image(provisioned)
    headers = f"linux-headers-{get_kernel_release(image)}"
    image.run(f"{PURGE} linux-headers-{FLAVOUR} {headers}")
    assert f"install {headers}" in image.run_expecting_failure(
        f"dpkg -i {release.get_deb_path('pinbell-dkms')}"
    )
    image.run(f"{INSTALL} {headers}")
    assert image.run("dpkg --audit") == ""
    assert get_module_version(image) == release.version


def test_compile_error_fails_install_and_is_printed(
    provisioned: Image, copy_image: ImageCopier, release: Release
) -> None:
    image = copy_image(provisioned)
    image.run("echo '#error changed' >>$(echo /usr/src/*-common/include/linux/miscdevice.h)")
    assert "#error changed" in image.run_expecting_failure(
        f"dpkg -i {release.get_deb_path('pinbell-dkms')}"
    )
    assert "#error changed" in image.run_expecting_failure("/usr/libexec/pinbell/build-module")


def test_dkms_installs_from_source_archive(
    provisioned: Image, copy_image: ImageCopier, release: Release
) -> None:
    image = copy_image(provisioned)
    image.run(f"{PURGE} && mkdir /sources && cd /sources && tar -xf /srv/{release.archive}")
    kernel = get_kernel_release(image)
    image.run(f"dkms add /sources/* && dkms install pinbell/{release.version} -k {kernel}")
    assert get_module_version(image) == release.version


def test_rpm_follows_preset_and_keeps_state_on_reinstall(
    builder: Image, copy_image: ImageCopier, release: Release
) -> None:
    image = copy_image(builder)
    image.run(f"{PURGE} && echo 'disable *' >/usr/lib/systemd/system-preset/99-default.preset")
    image.run(f"rpm -i --nodeps {release.get_rpm_paths()}")
    assert image.query_service("is-enabled") == "disabled"
    image.run(f"systemctl enable pinbell && rpm --reinstall --nodeps {release.get_rpm_paths()}")
    assert (image.query_service("is-enabled"), get_module_version(image)) == (
        "enabled",
        release.version,
    )


@pytest.mark.parametrize("source", ["archive", "packages"])
def test_provision_installs_rpms_on_rhel(
    builder: Image, copy_image: ImageCopier, release: Release, source: str
) -> None:
    image = copy_image(builder)
    image.run_on_host("cp", str(CHECKOUT / "tests/packages/mock-dnf"), "usr/local/bin/dnf")
    image.run(f"{PURGE} && echo ID=rocky ID_LIKE=rhel VERSION_ID=9.4 >/etc/os-release")
    command, platform = release.make_setup_command(), "el9"
    if source == "packages":
        command = f"provision setup --packages /srv/packages --version {release.version}"
        platform = "unknown_distro"
    image.run(f"source /etc/profile.d/flags.sh && {command}")
    assert image.run("rpm -q pinbell-kmod") == f"pinbell-kmod-{release.version}-1.{platform}.noarch"
    assert (image.query_service("is-enabled"), get_module_version(image)) == (
        "disabled",
        release.version,
    )
    assert image.run(command).count("is already installed") == 3


def test_rpm_headers_are_named_by_capability(provisioned: Image, copy_image: ImageCopier) -> None:
    image = copy_image(provisioned)
    kernel = "99.14.0-427.el9.aarch64+64k"
    image.run(f"rm /etc/debian_version && install -D /dev/null /lib/modules/{kernel}/modules.order")
    missing = image.run("/usr/libexec/pinbell/build-module --missing-headers")
    assert missing == f"kernel-devel-uname-r = {kernel}"
