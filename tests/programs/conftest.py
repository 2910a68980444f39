import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from sandbox import HERE, Sandbox


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--build", type=Path, default=HERE.parents[1] / "build", help="build directory"
    )


@pytest.fixture(scope="session")
def prefix(request: pytest.FixtureRequest) -> Iterator[Path]:
    """A copy of the product that any user can read, wherever the checkout is."""
    build = request.config.getoption("--build")
    with tempfile.TemporaryDirectory(prefix="pinbell-tests-") as name:
        directory = Path(name)
        for pattern in (
            "bin/pinbell",
            "bin/pinbell-launch",
            "bin/pinbell_copy*",
            "bin/pinbell_sanity",
            "lib/libpinbell*",
        ):
            files = list(build.glob(pattern))
            assert files, f"{build} has no {pattern}; run make"
            for file in files:
                target = directory / file.relative_to(build)
                target.parent.mkdir(exist_ok=True)
                if file.is_dir():
                    shutil.copytree(file, target)
                else:
                    shutil.copy(file, target, follow_symlinks=False)
        shutil.copytree(HERE, directory / "programs", ignore=shutil.ignore_patterns("*.py*", "__*"))
        for path in (directory, *directory.rglob("*")):
            path.chmod(0o755)
        yield directory


@pytest.fixture(scope="session")
def conda() -> Path:
    """The directory with conda-forge's rdma-core, UCX and Open MPI."""
    command = (HERE.parents[1] / "scripts/install-deps", "--conda-directory")
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        pytest.skip("conda-forge's packages are missing; scripts/install-deps needs micromamba")
    return Path(result.stdout.rstrip("\n"))


@pytest.fixture
def sandbox(prefix: Path) -> Iterator[Sandbox]:
    with tempfile.TemporaryDirectory(prefix="pinbell-test-") as name:
        yield Sandbox(prefix, Path(name))
