"""A source archive, and the names that its packages must have."""

from __future__ import annotations

import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
DEBS = ("pinbell-dkms", "libpinbell1", "libpinbell-dev", "pinbell-tests", "pinbell")


@dataclass(frozen=True)
class Release:
    """Its files are in `directory`, which images see as /srv."""

    version: str
    directory: Path

    @property
    def archive(self) -> str:
        return f"pinbell-{self.version}.tar.gz"

    def make_setup_command(self, location: str = "/srv") -> str:
        """The command that installs it from a directory or a URL."""
        checksum = (self.directory / f"{self.archive}.sha256").read_text().split()[0]
        options = ["--archive", f"{location}/{self.archive}", "--version", self.version]
        return shlex.join(["provision", "setup", *options, "--sha256", checksum])

    def get_deb_path(self, name: str) -> str:
        return f"/srv/packages/{name}_{self.version}-1_amd64.Debian12.deb"

    def get_rpm_paths(self) -> str:
        architectures = {"pinbell-kmod": "noarch", "pinbell": "x86_64", "pinbell-devel": "x86_64"}
        return " ".join(
            f"/srv/packages/{name}-{self.version}-1.unknown_distro.{architecture}.rpm"
            for name, architecture in architectures.items()
        )

    def make_next_release(self, source_directory: Path) -> Release:
        """The same sources, under the next version number."""
        *leading, last = self.version.split(".")
        unpack = (
            "tar",
            "-xf",
            self.directory / self.archive,
            "--strip-components=1",
            "-C",
            source_directory,
        )
        subprocess.run(unpack, check=True)
        (source_directory / "VERSION").write_text(".".join([*leading, f"{int(last) + 1}\n"]))
        return make_dist(source_directory, self.directory)


def make_dist(sources: Path, directory: Path) -> Release:
    release = Release((sources / "VERSION").read_text().strip(), directory)
    if not (directory / release.archive).exists():
        subprocess.run(("make", "-s", "-C", sources, "dist", f"BUILD={directory}"), check=True)
    return release
