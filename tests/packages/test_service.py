"""A node that was booted from the image, configured and rebooted. Each test leaves it running."""

from collections.abc import Iterator
from pathlib import Path

import pytest
from machine import Machine, boot
from node import Traffic, get_loaded_version
from release import Release

# Debian lets any login pin an eighth of the memory, and two of these buffers are more.
LARGE_TRANSFER = "pinbell_copybw --require-module --size 192M --iterations 1"
DEPENDENT_SERVICE = """cat >/etc/systemd/system/ordinary.service <<END
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=test -c /dev/pinbell
[Install]
WantedBy=multi-user.target
END
systemctl enable ordinary"""


@pytest.fixture(scope="module")
def node(disk: Path) -> Iterator[Machine]:
    with boot(disk) as machine:
        assert (machine.query_service("is-enabled"), get_loaded_version(machine)) == (
            "disabled",
            "",
        )
        assert "not loaded" in machine.run_expecting_failure("provision verify")
        machine.run("provision configure && test -c /dev/pinbell && provision configure")
        machine.run(DEPENDENT_SERVICE)
        machine.reboot()
        yield machine


def capture_journal(node: Machine, script: str) -> str:
    cursor = "journalctl --quiet --cursor-file /run/cursor"
    return node.run(f"{cursor} -n 1 >/dev/null\n{script}\njournalctl --sync && {cursor} -u pinbell")


def test_module_loads_before_sysinit_target(node: Machine, release: Release) -> None:
    assert get_loaded_version(node) == release.version
    assert node.run("systemctl is-system-running") == "running"
    started = "systemctl show --value --property"
    loaded_us = int(node.run(f"{started} ActiveEnterTimestampMonotonic pinbell"))
    assert 0 < loaded_us < int(node.run(f"{started} ExecMainStartTimestampMonotonic ordinary"))
    assert "pinbell.service" in node.run(f"{started} After sysinit.target").split()


def test_udev_sets_device_group_and_mode(node: Machine) -> None:
    assert node.run("udevadm settle && stat -c '%a %G' /dev/pinbell") == "666 pinbell"


@pytest.mark.parametrize("user", [None, "member"], ids=["root", "member"])
def test_verify_passes(node: Machine, user: str) -> None:
    output = node.run("provision verify", user)
    assert "(module)" in output
    assert "memlock" not in output


def test_doctor_detects_installation(node: Machine) -> None:
    report = node.run("pinbell doctor", "member")
    assert "pinbell.service is enabled" in report
    assert "sudo" not in report


def test_group_member_has_no_memlock_limit(node: Machine) -> None:
    node.run(LARGE_TRANSFER, "member")


def test_non_member_is_told_to_join_group(node: Machine) -> None:
    remedy = "usermod -aG pinbell outsider"
    assert remedy in node.run("provision verify", "outsider")
    assert remedy in node.run_expecting_failure(LARGE_TRANSFER, "outsider")


def test_service_unloads_and_loads_module(node: Machine) -> None:
    node.run("systemctl stop pinbell")
    assert (node.query_service("is-active"), get_loaded_version(node)) == ("inactive", "")
    assert "active (exited)" in node.run("systemctl start pinbell && systemctl status pinbell")
    assert node.has_path("/dev/pinbell")


def test_first_setup_stops_service(node: Machine, release: Release) -> None:
    node.run(f"rm /var/lib/pinbell/provisioned && {release.make_setup_command()}")
    assert (node.query_service("is-enabled"), get_loaded_version(node)) == ("disabled", "")
    node.run("provision configure")


def test_stop_lists_processes_using_module(node: Machine) -> None:
    traffic = Traffic(node)
    journal = capture_journal(node, "systemctl stop pinbell")
    for pid in traffic.pids:
        assert f"ibv_rc_pingpong (pid {pid}, user member) is using it" in journal
    assert node.query_service("is-active") == "failed"
    traffic.assert_running()
    traffic.stop()
    node.run("provision configure")


def test_service_fails_if_device_node_is_missing(node: Machine) -> None:
    journal = capture_journal(
        node,
        """systemctl stop pinbell && echo 'install pinbell /bin/true' >/etc/modprobe.d/off.conf
        if provision configure >/dev/null 2>&1; then exit 1; fi
        rm /etc/modprobe.d/off.conf && provision configure""",
    )
    assert "there is no /dev/pinbell" in journal


def test_service_reports_unbuilt_module(node: Machine) -> None:
    journal = capture_journal(
        node,
        """systemctl stop pinbell && module=$(modinfo -n pinbell) && mv $module /tmp/module
        if systemctl start pinbell 2>/dev/null; then exit 1; fi
        mv /tmp/module $module && provision configure""",
    )
    assert "no module is built for Linux" in journal
