"""The build backend: scikit-build-core's wheel, with the libraries that it needs copied in."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scikit_build_core import build

# The host's own copies must stay in use, since they load its adapters' providers.
RDMA_CORE_LIBRARIES = ("libibverbs.so.1", "librdmacm.so.1")

build_sdist = build.build_sdist
get_requires_for_build_sdist = build.get_requires_for_build_sdist
get_requires_for_build_wheel = build.get_requires_for_build_wheel


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, list[str] | str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    with tempfile.TemporaryDirectory() as directory:
        unrepaired = Path(directory, build.build_wheel(directory, config_settings))
        output_directory = Path(directory, "repaired")
        options = [f"--exclude={name}" for name in RDMA_CORE_LIBRARIES]
        options.append(f"--wheel-dir={output_directory}")
        subprocess.run(
            [sys.executable, "-m", "auditwheel", "repair", *options, unrepaired], check=True
        )
        (wheel,) = output_directory.iterdir()
        shutil.move(wheel, Path(wheel_directory, wheel.name))
        return wheel.name
