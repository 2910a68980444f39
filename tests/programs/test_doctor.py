"""pinbell doctor, without the module. Host configurations are mocked in a mount namespace."""

from __future__ import annotations

import json
import os
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
from sandbox import HERE, Sandbox, is_process_vm_allowed

VERSION = (HERE.parents[1] / "VERSION").read_text().strip()
KERNEL = os.uname()
DKMS = "/var/lib/dkms/pinbell"
MODULES = f"/lib/modules/{KERNEL.release}"
SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"

# /lib/modules may not exist to be mounted over, so the mock host gets its own root directory.
MOCK_ROOT_SCRIPT = """
mkdir root && mount -t tmpfs root root && cd root
mkdir -p usr/lib etc sys var && touch etc/debian_version
bind_paths() { for path; do
    if [ -L $path ]; then cp -P $path .$path
    elif [ -d $path ]; then mkdir -p .$path && mount --rbind $path .$path; fi
done; }
bind_paths /usr/bin /usr/sbin /usr/lib64 /usr/lib/*-linux-* /usr/lib/ld-* /bin /lib /lib64
bind_paths /proc /dev "$0" "$OLDPWD"
exec /usr/sbin/chroot . sh -ec '
write_file() { mkdir -p "${1%/*}" && printf "${2:-}" >"$1"; }
'"$1"'
exec pinbell doctor --json'
"""


def parse_report(text: str) -> dict:
    report = json.loads(text)
    for check in report["checks"]:
        assert bool(check["remedy"]) == (check["status"] in ("warning", "error")), check
    return {**report, **{check["name"]: check for check in report["checks"]}}


def run_doctor(sandbox: Sandbox, *prefix: str | Path, status: int = 0, **variables: str) -> dict:
    command = (*prefix, "pinbell", "doctor", "--json")
    return parse_report(sandbox.run(*command, status=status, **variables).stdout)


def run_doctor_in_mock_root(sandbox: Sandbox, script: str, status: int = 0) -> dict:
    unshare = ("unshare", "--map-root-user", "--mount")
    if sandbox.run(*unshare, "true", status=None).returncode != 0:
        pytest.skip("this system lets no unprivileged user make namespaces")
    command = (*unshare, "sh", "-ec", MOCK_ROOT_SCRIPT, sandbox.prefix, script)
    return parse_report(sandbox.run(*command, status=status).stdout)


def expect_finding(check: dict, status: str, finding: str, remedy: str = "") -> None:
    assert check["status"] == status, check
    assert finding in check["finding"]
    assert remedy in (check["remedy"] or "")


@pytest.mark.skipif(Path("/sys/module/pinbell").exists(), reason="the module is loaded")
def test_missing_module_is_warning_with_remedy(sandbox: Sandbox) -> None:
    report = run_doctor(sandbox)
    assert (report["can_run"], report["uses_module"]) == (True, False)
    expect_finding(
        report["loaded"], "warning", "not loaded", "systemctl enable --now pinbell.service"
    )
    expect_finding(report["device"], "ok", str(sandbox.directory / "peers"))
    assert not list((sandbox.directory / "peers").glob("*.pinbell"))

    text = sandbox.run("pinbell", "doctor").stdout
    assert f"fix: {report['loaded']['remedy']}" in text
    assert "runs for this user, without the module" in text


@pytest.mark.parametrize("paths", ["", "mapped", "copied", "assisted"])
@pytest.mark.parametrize("filtered", [False, True])
def test_reported_paths_match_measured_paths(sandbox: Sandbox, paths: str, filtered: bool) -> None:
    if not (filtered or is_process_vm_allowed()):
        pytest.skip("the ptrace policy treats pinbell_copybw's child unlike a sibling")
    prefix = [sandbox.compile("deny_process_vm.c")] if filtered else []
    settings = {"PINBELL_PATHS": paths, "PINBELL_MODULE": "off"}
    report = run_doctor(sandbox, *prefix, **settings)
    measured = sandbox.run(*prefix, "pinbell_copybw", "-s", "64k", "-n", "1", "--json", **settings)
    used_paths = {
        row["memory"]: row["write"]["path"] for row in json.loads(measured.stdout)["results"]
    }
    assert used_paths == {
        kind: report["paths"][f"{kind}_memory"] for kind in ("library", "ordinary")
    }
    assert report["ptrace"]["status"] == ("warning" if filtered else "ok")
    assert not paths or "unset PINBELL_PATHS" in report["settings"]["remedy"]


@pytest.mark.parametrize("name", ["PATHS", "MODULE", "LOG", "MAP_FILES", "INJECT"])
def test_invalid_setting_is_error(sandbox: Sandbox, name: str) -> None:
    report = run_doctor(sandbox, status=1, **{f"PINBELL_{name}": "nonsense"})
    expect_finding(report["device"], "error", "nonsense", f"unset PINBELL_{name}")
    assert (report["can_run"], report["paths"]) == (False, None)


def test_world_writable_directory_is_error(sandbox: Sandbox) -> None:
    sandbox.run("mkdir", "-m", "777", "peers")
    expect_finding(
        run_doctor(sandbox, status=1)["device"], "error", "mode 0700", "export PINBELL_DIR"
    )
    assert "cannot run" in sandbox.run("pinbell", "doctor", status=1).stdout


@pytest.mark.parametrize(("limit", "remedy"), [("--fsize", "ulimit -f"), ("--as", "ulimit -v")])
def test_insufficient_rlimit_is_error(sandbox: Sandbox, limit: str, remedy: str) -> None:
    report = run_doctor(sandbox, "prlimit", f"{limit}=500000000", status=1)
    expect_finding(report["device"], "error", "bytes", remedy)


def test_remedy_does_not_depend_on_message_text(sandbox: Sandbox) -> None:
    report = run_doctor(sandbox, status=1, PINBELL_DIR="/dev/null/libpinbell")
    expect_finding(report["device"], "error", "libpinbell", "export PINBELL_DIR")


def test_missing_proc_is_error(sandbox: Sandbox) -> None:
    report = run_doctor_in_mock_root(sandbox, "mount -t tmpfs proc /proc", status=1)
    expect_finding(report["device"], "error", "/proc", "mount -t proc")


def test_missing_library_is_error(sandbox: Sandbox) -> None:
    (sandbox.directory / "bin").mkdir()
    executable = shutil.copy(sandbox.pinbell, sandbox.directory / "bin")
    report = parse_report(sandbox.run(executable, "doctor", "--json", status=1).stdout)
    expect_finding(report["device"], "error", "libpinbell-preload.so", "reinstall")


def test_control_characters_are_escaped(sandbox: Sandbox) -> None:
    directory = os.fsdecode(b"\x1b[2J\xff")
    assert r"\x1b[2J\xff" in sandbox.run("pinbell", "doctor", PINBELL_DIR=directory).stdout
    assert "\x1b[2J\ufffd" in run_doctor(sandbox, PINBELL_DIR=directory)["device"]["finding"]


def test_missing_module_remedy_names_packages(sandbox: Sandbox) -> None:
    report = run_doctor_in_mock_root(sandbox, "")
    expect_finding(
        report["installed"], "warning", KERNEL.release, "pinbell-dkms (deb) or pinbell-kmod"
    )
    assert [report[name]["status"] for name in ("dkms", "service", "versions")] == ["note"] * 3
    expect_finding(report["secure-boot"], "ok", "accepts unsigned")


ADDED = f"write_file {DKMS}/1.9/source/dkms.conf; write_file {DKMS}/1.10/source/dkms.conf"
HEADERS = f"{ADDED}; write_file {MODULES}/build/Makefile"
INSTALL_LINK = f"{KERNEL.release}/{KERNEL.machine} {DKMS}/kernel-{KERNEL.release}-{KERNEL.machine}"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (ADDED, ("warning", "headers", f"apt-get install linux-headers-{KERNEL.release}")),
        (f"{ADDED}; rm /etc/debian_version", ("warning", "headers", '"kernel-devel-uname-r = ')),
        (HEADERS, ("warning", "not installed", "sudo dkms install pinbell/1.10")),
        (f"{HEADERS}; write_file {DKMS}/1.10/build/make.log", ("warning", "1.10/build/make.log")),
        (f"{HEADERS}; ln -s 1.9/{INSTALL_LINK}", ("warning", "1.10 is not installed")),
        (f"{HEADERS}; ln -s 1.10/{INSTALL_LINK}", ("ok", "1.10 is installed")),
    ],
    ids=["no headers", "no headers on rpm", "unbuilt", "failed", "outdated", "installed"],
)
def test_dkms_state_is_reported(sandbox: Sandbox, script: str, expected: tuple[str, ...]) -> None:
    expect_finding(run_doctor_in_mock_root(sandbox, script)["dkms"], *expected)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (rf"write_file {SECURE_BOOT} '\6\0\0\0\1'", ("note", "Secure Boot is on")),
        (rf"write_file {SECURE_BOOT} '\6\0\0\0\0'", ("ok", "accepts unsigned")),
        ("write_file /sys/kernel/security/lockdown 'none [integrity]'", ("note", "locked down")),
        ("write_file /sys/kernel/security/lockdown '[none] integrity'", ("ok", "accepts unsigned")),
        ("write_file /sys/module/module/parameters/sig_enforce Y", ("note", "enforces")),
    ],
    ids=["on", "off", "locked down", "not locked down", "enforced"],
)
def test_signature_policy_is_reported(
    sandbox: Sandbox, script: str, expected: tuple[str, ...]
) -> None:
    expect_finding(run_doctor_in_mock_root(sandbox, script)["secure-boot"], *expected)


def install_module(sandbox: Sandbox, version: str, signed: bool = False) -> str:
    """Returns a script that installs a stub module with only a .modinfo section."""
    file = sandbox.directory / "pinbell.ko"
    source = f'.section .modinfo; .asciz "version={version}", "srcversion=NEW"\n'
    subprocess.run(("as", "-o", file), input=source, text=True, check=True)
    if signed:
        trailer = struct.pack(">5B3xI", 1, 4, 1, 1, 1, 1) + b"~Module signature appended~\n"
        file.write_bytes(file.read_bytes() + b"nks" + trailer)
    file.chmod(0o644)
    return f"mkdir -p {MODULES}; cp {file} {MODULES}; /usr/sbin/depmod"


def load_module(version: str, digest: str = "NEW") -> str:
    files = {"initstate": r"live\n", "version": version, "srcversion": digest}
    return "; ".join(
        f"write_file /sys/module/pinbell/{name} '{text}'" for name, text in files.items()
    )


@pytest.mark.parametrize(
    ("installed", "loaded", "expected"),
    [
        (VERSION, (VERSION,), ("ok", VERSION)),
        (VERSION, (VERSION, "OLD"), ("warning", "a different build", "systemctl restart")),
        (VERSION, ("0.0.1",), ("warning", "(0.0.1) is a different build", "systemctl restart")),
        ("0.0.1", ("0.0.1",), ("warning", f"0.0.1 and this program {VERSION}", "the same release")),
    ],
    ids=["matching", "rebuilt", "upgraded", "behind"],
)
def test_versions_are_compared(
    sandbox: Sandbox, installed: str, loaded: tuple[str, ...], expected: tuple[str, ...]
) -> None:
    script = f"{install_module(sandbox, installed)}; {load_module(*loaded)}"
    expect_finding(run_doctor_in_mock_root(sandbox, script)["versions"], *expected)


def test_missing_device_node_remedy_names_device_flag(sandbox: Sandbox) -> None:
    report = run_doctor_in_mock_root(sandbox, f"{load_module(VERSION)}; mount -t tmpfs dev /dev")
    expect_finding(report["installed"], "note", "container")
    expect_finding(report["node"], "warning", "is missing", "--device /dev/pinbell")


@pytest.mark.parametrize(("signed", "finding"), [(False, "not signed"), (True, "not be enrolled")])
def test_secure_boot_explains_an_unloaded_module(
    sandbox: Sandbox, signed: bool, finding: str
) -> None:
    script = rf"{install_module(sandbox, VERSION, signed)}; write_file {SECURE_BOOT} '\6\0\0\0\1'"
    expect_finding(
        run_doctor_in_mock_root(sandbox, script)["secure-boot"],
        "warning",
        finding,
        "mokutil --import",
    )


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        ("/usr/lib/systemd/system", ("warning", "disabled", "systemctl enable --now")),
        ("/etc/systemd/system/sysinit.target.wants", ("ok", "enabled")),
    ],
)
def test_service_state_is_reported(sandbox: Sandbox, unit: str, expected: tuple[str, ...]) -> None:
    expect_finding(
        run_doctor_in_mock_root(sandbox, f"write_file {unit}/pinbell.service")["service"], *expected
    )


@pytest.mark.parametrize(
    ("group", "remedy"),
    [
        ("", "install pinbell-dkms"),
        ("pinbell:x:7:", "run 'sudo usermod -aG pinbell ada', then log in again"),
        ("pinbell:x:7:bob,ada", "began before ada joined"),
        ("pinbell:x:0:", "LimitMEMLOCK=infinity"),
    ],
    ids=["no group", "not a member", "an old session", "a member outside a login"],
)
def test_memlock_remedy_depends_on_group_membership(
    sandbox: Sandbox, group: str, remedy: str
) -> None:
    script = f"write_file /etc/passwd ada:x:0:0::/:; write_file /etc/group '{group}'; ulimit -l 64"
    report = run_doctor_in_mock_root(sandbox, f"{script}; mkdir -p /sys/module/pinbell")
    expect_finding(report["memlock"], "warning", "64.0KiB", remedy)


def test_operand_is_rejected(sandbox: Sandbox) -> None:
    assert "takes only options" in sandbox.run("pinbell", "doctor", "x", status=2).stderr
