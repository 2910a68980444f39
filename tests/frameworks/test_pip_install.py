"""`pip install` gives an unprivileged user the whole product, outside the checkout."""

from __future__ import annotations

import os
import re
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from programs.sandbox import TIMEOUT_S, Sandbox, wait_until

CHECKOUT = Path(__file__).resolve().parents[2]
# What glibc, rdma-core and the distribution's C++ runtime consist of.
HOST_LIBRARIES = re.compile(
    r"(ld-linux.*|lib(c|m|dl|rt|pthread|z|gcc_s|stdc\+\+|ibverbs|rdmacm|nl-3|nl-route-3))\.so"
)


@pytest.fixture(scope="module", params=["WHEEL_PATH", "GIT_URL"])
def environment(request: pytest.FixtureRequest) -> Iterator[Path]:
    """A new virtual environment. tests/frameworks/run sets the variables."""
    with tempfile.TemporaryDirectory(prefix="pinbell pip ") as name:
        os.chmod(name, 0o755)
        subprocess.run(["/usr/bin/python3", "-m", "venv", name], check=True, umask=0o022)
        install = [f"{name}/bin/python", "-m", "pip", "install", "--quiet"]
        subprocess.run([*install, os.environ[request.param]], check=True, umask=0o022)
        yield Path(name)


@pytest.fixture
def sandbox(environment: Path) -> Iterator[Sandbox]:
    with tempfile.TemporaryDirectory(prefix="pinbell-test-") as name:
        yield Sandbox(environment, Path(name))


def is_listening(port: int) -> bool:
    tables = "".join(path.read_text() for path in Path("/proc/net").glob("tcp*"))
    return re.search(rf":{port:04X} 0+:0000 0A", tables) is not None


def test_unprivileged_user_runs_rc_pingpong(sandbox: Sandbox) -> None:
    assert sandbox.run("pinbell", "run", "id", "-u").stdout != "0\n"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ("pinbell", "run", "ibv_rc_pingpong", "--chk", "--port", str(port))
    with sandbox.start(*command) as server:
        wait_until(lambda: is_listening(port) or server.poll() is not None)
        assert "1000 iters in" in sandbox.run(*command, "127.0.0.1").stdout
        assert server.wait(TIMEOUT_S) == 0


def test_run_provides_sysfs_and_leaves_the_process_state_alone(sandbox: Sandbox) -> None:
    path = "/sys/class/infiniband/pinbell0/device/net"
    assert sandbox.run("pinbell", "run", "ls", path).stdout == "lo\n"
    assert "LC_CTYPE" not in sandbox.run("pinbell", "run", "env").stdout
    ignored_signals = ("grep", "SigIgn", "/proc/self/status")
    assert sandbox.run("pinbell", "run", *ignored_signals).stdout == (
        sandbox.run(*ignored_signals).stdout
    )


def test_subcommands_work(sandbox: Sandbox) -> None:
    version = (CHECKOUT / "VERSION").read_text().strip()
    assert sandbox.run("pinbell", "--version").stdout == f"pinbell {version}\n"
    assert '"can_run": true' in sandbox.run("pinbell", "doctor", "--json").stdout
    assert '"processes"' in sandbox.run("pinbell", "stat", "--json").stdout
    sandbox.run("python", "-c", "import numpy, pinbell; pinbell.save({'a': numpy.ones(3)}, 'file')")
    assert "checksums match" in sandbox.run("pinbell", "checkpoint", "verify", "file").stdout
    member = ("python", "-c", "import pinbell; group = pinbell.Group(); print(group.size)")
    for launcher in (("pinbell", "launch"), ("pinbell-launch",)):
        assert sandbox.run(*launcher, "-n", "2", *member).stdout.count("2") == 2


def test_validation_tools_work(sandbox: Sandbox) -> None:
    for tool in ("pinbell_copybw", "pinbell_copylat"):
        assert "mapped" in sandbox.run(tool, "--size", "64k").stdout
    assert " 0 failed" in sandbox.run("pinbell", "run", "pinbell_sanity", "transfers").stdout


def test_every_other_library_is_bundled(environment: Path) -> None:
    (package,) = environment.glob("lib/*/site-packages/pinbell")
    binaries = [*package.glob("bin/*"), *package.glob("lib/*.so*"), *package.glob("*.so")]
    assert len(binaries) == 10
    listing = subprocess.check_output(["ldd", *binaries], text=True)
    dependencies = re.findall(r"(\S+) => (.*)", listing)
    external = {name for name, path in dependencies if not path.startswith(str(environment))}
    assert [name for name in external if not HOST_LIBRARIES.match(name)] == []
