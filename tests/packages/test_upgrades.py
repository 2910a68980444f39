"""Kernel upgrades, package upgrades and removal. Each test boots its own VM."""

from collections.abc import Callable
from pathlib import Path

from debian import INSTALL, SECOND_FLAVOUR
from image import Image
from machine import boot
from node import Traffic, assert_fully_removed, get_loaded_version
from release import DEBS, Release

PURGE = f"dpkg --purge {' '.join(DEBS)}"
VERIFY = "pinbell_copybw --require-module"


def test_dkms_builds_module_for_new_kernel(
    provisioned: Image, copy_image: Callable[[Image], Image], tmp_path: Path
) -> None:
    image = copy_image(provisioned)
    image.run("provision configure && usermod -aG pinbell member")
    image.run(f"{INSTALL} linux-image-{SECOND_FLAVOUR} linux-headers-{SECOND_FLAVOUR}")
    try:
        with boot(image.export(tmp_path)) as machine:
            assert machine.run("uname -r").startswith("6.12.")
            machine.run("provision verify")
            machine.run("provision verify", "member")
    finally:
        (tmp_path / "disk").unlink(missing_ok=True)


def test_debs_upgrade_during_traffic_and_purge(
    disk: Path, release: Release, upgrade: Release
) -> None:
    with boot(disk) as machine:
        machine.run("provision configure")
        traffic = Traffic(machine)
        output = "".join(machine.run(f"dpkg -i {upgrade.get_deb_path(name)}") for name in DEBS)
        assert "policy-rc.d" not in output
        assert f"module {release.version} stays loaded" in output
        traffic.assert_running()
        machine.run(f"grep 'libpinbell.so.*(deleted)' /proc/{traffic.pids[0]}/maps")
        assert (machine.query_service("is-enabled"), machine.query_service("is-active")) == (
            "enabled",
            "active",
        )
        assert machine.run("dkms status | cut -d , -f 1") == f"pinbell/{upgrade.version}"
        machine.run(VERIFY, "member")
        # This stop fails, which must not keep a later restart from changing the module.
        machine.run("systemctl stop pinbell")
        traffic.stop()

        assert "run 'provision setup'" in machine.run_expecting_failure("provision verify")
        machine.run(upgrade.make_setup_command())
        assert "systemctl restart" in machine.run_expecting_failure("provision verify")
        machine.run("systemctl restart pinbell && provision verify")
        assert get_loaded_version(machine) == upgrade.version

        machine.run(PURGE)
        assert_fully_removed(machine)
        machine.run_expecting_failure("getent group pinbell")


def test_rpms_are_installed_upgraded_and_erased(
    disk: Path, release: Release, upgrade: Release
) -> None:
    with boot(disk) as machine:
        machine.run(PURGE)
        assert "scriptlet failed" not in machine.run(f"rpm -i --nodeps {release.get_rpm_paths()}")
        assert machine.query_service("is-enabled") == "enabled"
        machine.run("usermod -aG pinbell member")
        assert get_loaded_version(machine) == ""
        machine.reboot()
        assert get_loaded_version(machine) == release.version
        assert "memlock" not in machine.run(VERIFY, "member")

        traffic = Traffic(machine)
        machine.run("systemctl disable pinbell")
        assert "scriptlet failed" not in machine.run(f"rpm -U --nodeps {upgrade.get_rpm_paths()}")
        traffic.assert_running()
        traffic.stop()
        assert (machine.query_service("is-enabled"), get_loaded_version(machine)) == (
            "disabled",
            release.version,
        )
        machine.run(f"systemctl enable pinbell && systemctl restart pinbell && {VERIFY}")
        assert get_loaded_version(machine) == upgrade.version

        assert "scriptlet failed" not in machine.run("rpm -e pinbell-kmod pinbell pinbell-devel")
        assert_fully_removed(machine)
