"""A Debian image as a stack of overlayfs layers, one for each step."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from system import COMMAND_TIMEOUT_S, System

ENTER = Path(__file__).resolve().with_name("enter")


class Image(System):
    """Runs commands in a chroot, as an image builder does."""

    def __init__(self, layers: list[Path], shared: dict[str, Path]) -> None:
        self._layers = layers
        self._shared = shared

    def add_layer(self, layer: Path, shared: dict[str, Path] | None = None) -> Image:
        """A copy whose changes go to `layer`. `shared` adds bind mounts of host directories."""
        (layer / "files").mkdir(parents=True, exist_ok=True)
        return Image([layer, *self._layers], {**self._shared, **(shared or {})})

    def add_cached_layer(self, layer: Path, prepare: Callable[[Image], object]) -> Image:
        """Like add_layer(), but calls `prepare` unless `layer` is already complete."""
        image = self.add_layer(layer)
        if not (layer / "done").exists():
            shutil.rmtree(layer, ignore_errors=True)
            prepare(image)
            (layer / "done").touch()
        return image

    def execute(self, command: list[str]) -> tuple[int, str]:
        shared = [f"{host}={inside}" for inside, host in self._shared.items()]
        return self._enter(*self._overlay(), *shared, "--", *command)

    def export(self, directory: Path) -> Path:
        """Writes `disk`, and the newest kernel as `vmlinuz` and `initrd.img`, if missing."""
        if not (directory / "vmlinuz").exists():
            directory.mkdir(exist_ok=True)
            mkfs = ("/sbin/mkfs.ext4", "-q", "-F", "-O", "^has_journal", "-d", ".")
            self.run_on_host(*mkfs, str(directory / "disk"), "6G")
            self.run_on_host("cp", "initrd.img", "vmlinuz", str(directory))
        return directory

    def run_on_host(self, *command: str) -> None:
        """Runs a host program, with the image as its working directory."""
        status, output = self._enter("--outside", *self._overlay(), "--", *command)
        assert status == 0, output

    def _overlay(self) -> tuple[str, str]:
        top, *rest = self._layers
        return ":".join(str(layer / "files") for layer in rest), str(top)

    @staticmethod
    def _enter(*arguments: str) -> tuple[int, str]:
        result = subprocess.run(
            (ENTER, *arguments),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=COMMAND_TIMEOUT_S,
        )
        return result.returncode, result.stdout
