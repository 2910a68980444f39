"""Base images without pinbell, built from the host's Debian mirror and then cached."""

from __future__ import annotations

import hashlib
import re
import shutil
import subprocess
from pathlib import Path

from image import Image

FLAVOUR = "cloud-amd64"
SECOND_FLAVOUR = "6.12-cloud-amd64"
INSTALL = "apt-get -qq -y --no-install-recommends install"

# Services never start in the chroot, and the same sources are compiled only once.
BOOTABLE_SETUP_SCRIPT = f"""
printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
apt-get -qq update
{INSTALL} systemd-sysv udev dbus initramfs-tools zstd qemu-guest-agent ccache
echo MODULES=list >/etc/initramfs-tools/conf.d/vm
printf '%s\\n' virtio_pci virtio_blk >>/etc/initramfs-tools/modules
{INSTALL} linux-image-{FLAVOUR}
printf '%s\\n' 'cache_dir = /var/cache/ccache' 'base_dir = /' 'hash_dir = false' \\
    'compiler_check = content' 'max_size = 1G' 'umask = 0' 'sloppiness = locale' >/etc/ccache.conf
printf '#!/bin/sh\\nexec ccache /var/cache/pinbell/toolchain/bin/g++ "$@"\\n' >/usr/local/bin/g++-16
chmod +x /usr/local/bin/g++-16
mkdir -p /etc/rpm
echo '%_install_script_path /usr/lib/ccache:/usr/local/bin:/usr/sbin:/usr/bin' >/etc/rpm/macros.path
echo '/dev/vda / ext4 defaults 0 0' >/etc/fstab
systemctl mask getty.target apt-daily.timer apt-daily-upgrade.timer
useradd --create-home member
useradd --create-home outsider
"""


def get_output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def list_mirrors() -> list[str]:
    line = "deb $(REPO_URI) $(RELEASE) main"
    filters = ("Created-By: Packages", "Origin: Debian", "Component: main")
    lines = get_output("apt-get", "indextargets", "--format", line, *filters).splitlines()
    assert lines, "apt has no Debian mirror configured; run `apt-get update`"
    return list(dict.fromkeys(lines))


def get_apt_options() -> list[str]:
    """The proxy and date-check settings of the host's apt."""
    pattern = r"^Acquire::(?:Check-Valid-Until|Check-Date|https?::Proxy\S*) .*$"
    return re.findall(pattern, get_output("apt-config", "dump"), re.MULTILINE | re.IGNORECASE)


def get_image_directory(cache: Path) -> Path:
    """The cache for the current kernel package, since a mirror drops older kernels' headers."""
    kernel = get_output("apt-cache", "depends", "--important", f"linux-image-{FLAVOUR}")
    inputs = repr((BOOTABLE_SETUP_SCRIPT, list_mirrors(), get_apt_options(), kernel))
    directory = cache / f"debian-{hashlib.sha256(inputs.encode()).hexdigest()[:12]}"
    for old in set(cache.glob("debian-*")) - {directory}:
        shutil.rmtree(old)
    return directory


def bootstrap(layer: Path, suite: str, sources: list[str]) -> None:
    shutil.rmtree(layer, ignore_errors=True)
    layer.mkdir(parents=True)
    options = [f"--aptopt={option}" for option in get_apt_options()]
    options += ["--variant=apt", "--include=ca-certificates", "--dpkgopt=force-unsafe-io"]
    mmdebstrap = ("mmdebstrap", "--quiet", *options, suite, layer / "files", *sources)
    subprocess.run(("unshare", "--mount", "--pid", "--fork", *mmdebstrap), check=True)
    (layer / "done").touch()


def get_minimal_image(cache: Path) -> Image:
    """A container's base image: apt, and no systemd, compiler or kernel."""
    layer = get_image_directory(cache) / "minimal"
    if not (layer / "done").exists():
        bootstrap(layer, "bookworm", list_mirrors())
    shared = {"/var/cache/apt/archives": cache / "apt", "/var/cache/ccache": cache / "ccache"}
    for directory in shared.values():
        directory.mkdir(exist_ok=True)
    shared["/var/cache/ccache"].chmod(0o777)
    return Image([layer], shared)


def build_unstable_image(layer: Path, shared: dict[str, Path]) -> Image:
    """Debian unstable, which changes too often to cache."""
    if not (layer / "done").exists():
        mirror = next(line.split()[1] for line in list_mirrors() if line.split()[2] == "bookworm")
        bootstrap(layer, "unstable", [f"deb {mirror} unstable main"])
    return Image([layer], shared)


def get_bootable_image(cache: Path) -> Image:
    """A bootable system with systemd and one kernel, and no compiler or kernel headers."""
    return get_minimal_image(cache).add_cached_layer(
        get_image_directory(cache) / "machine", lambda image: image.run(BOOTABLE_SETUP_SCRIPT)
    )
