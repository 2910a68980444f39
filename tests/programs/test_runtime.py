"""The binaries work beside the distribution's C++ runtime, which may be older than GCC 16's."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

import pytest
from sandbox import HERE, SYSTEM_CXX, Sandbox, find_tool

PYTHON_MODULE = "lib/libpinbell-python/pinbell/_core*.so"
TENSOR_LIBRARY = "lib/libpinbell-tensor.so.1"
C_LIBRARIES = ("lib/libpinbell.so.1", "lib/libpinbell-preload.so", "lib/libpinbell-verbs.so")
LIBRARIES = (*C_LIBRARIES, TENSOR_LIBRARY, PYTHON_MODULE)
PROGRAMS = (
    "bin/pinbell",
    "bin/pinbell-launch",
    "bin/pinbell_copybw",
    "bin/pinbell_copylat",
    "bin/pinbell_sanity",
)


def read_output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def find_binary(prefix: Path, pattern: str) -> Path:
    (path,) = prefix.glob(pattern)
    return path


@pytest.fixture(scope="module")
def system_runtime() -> str:
    """A value for LD_PRELOAD. A newer compiler may have taken over the libstdc++.so.6 link."""
    libgcc = Path(read_output(SYSTEM_CXX, "-print-file-name=libgcc_s.so.1").strip()).resolve()
    copies = libgcc.parent.glob("libstdc++.so.6.*[0-9]")
    return f"{min(copies, key=lambda path: int(path.suffix[1:]))}:{libgcc}"


@pytest.mark.parametrize("pattern", LIBRARIES)
def test_library_loads_after_system_runtime(
    sandbox: Sandbox, system_runtime: str, pattern: str
) -> None:
    script = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print(open('/proc/self/maps').read())"
    library = find_binary(sandbox.prefix, pattern)
    maps = sandbox.run("/usr/bin/python3", "-c", script, library, LD_PRELOAD=system_runtime).stdout
    loaded = set(re.findall(r"/\S*/lib(?:stdc\+\+|gcc_s)\S*", maps))
    assert loaded == set(system_runtime.split(":"))


@pytest.mark.parametrize("program", PROGRAMS)
def test_program_starts_with_system_runtime(
    sandbox: Sandbox, system_runtime: str, program: str
) -> None:
    command = (sandbox.prefix / program, "--help")
    result = sandbox.run(*command, LD_PRELOAD=system_runtime, LD_BIND_NOW="1")
    assert "usage" in result.stdout.lower() or "OPTIONS" in result.stdout


@pytest.mark.parametrize("pattern", [*C_LIBRARIES, *PROGRAMS])
def test_binary_with_c_interface_loads_no_libstdcxx(prefix: Path, pattern: str) -> None:
    """A preloaded libstdc++ would displace a newer one that the program brings."""
    dependencies = read_output("ldd", find_binary(prefix, pattern))
    assert "libc.so" in dependencies
    assert "libstdc++" not in dependencies


@pytest.mark.parametrize("pattern", [*LIBRARIES, *PROGRAMS])
def test_binary_exports_no_runtime_symbol(prefix: Path, pattern: str) -> None:
    options = ("--dynamic", "--defined-only", "--extern-only", "--format=just-symbols")
    symbols = read_output("nm", *options, find_binary(prefix, pattern)).split()
    is_runtime = re.compile(r"_Z(?!(T[ISV])?NK?7pinbell6tensor)|__cxa|__gxx|_Unwind|__\w+[fi][23]$")
    assert list(filter(is_runtime.match, symbols)) == []


def test_tensor_library_uses_the_process_terminate_handler(prefix: Path) -> None:
    imports = read_output("nm", "-DC", "--undefined-only", prefix / TENSOR_LIBRARY)
    assert "std::terminate()" in imports


def test_system_compiler_program_catches_tensor_exceptions(
    sandbox: Sandbox, system_runtime: str
) -> None:
    libraries = sandbox.prefix / "lib"
    flags = ("-std=c++20", f"-L{libraries}", f"-Wl,-R,{libraries},--no-as-needed")
    program = sandbox.compile(
        "tensor_exceptions.cpp", *flags, "-lpinbell-tensor", compiler=SYSTEM_CXX
    )
    assert sandbox.run(program, LD_PRELOAD=system_runtime).stdout == "caught\n"


def test_pthread_cancel_unwinds_blocked_calls(sandbox: Sandbox, system_runtime: str) -> None:
    flags = ("-std=c++20", "-Wl,--no-as-needed", "-lrdmacm")
    program = sandbox.compile("cancellation.cpp", *flags, compiler=SYSTEM_CXX)
    assert sandbox.run("pinbell", "run", program, LD_PRELOAD=system_runtime).stdout == "cancelled\n"


def test_python_module_translates_exceptions(sandbox: Sandbox, system_runtime: str) -> None:
    (sandbox.directory / "truncated").write_bytes(b"1234")
    result = sandbox.run(
        *("/usr/bin/python3", "-B", "-c", "import pinbell; pinbell.load('truncated')"),
        status=1,
        LD_PRELOAD=system_runtime,
        PYTHONPATH=str(sandbox.prefix / "lib/libpinbell-python"),
    )
    assert "BadCheckpoint: " in result.stderr


def test_old_compiler_is_rejected_by_name(tmp_path: Path) -> None:
    """The wrapper makes GCC 16 report version 12."""
    wrapper = tmp_path / "old-g++"
    compiler = find_tool("g++")
    wrapper.write_text(f'#!/bin/sh\nexec "{compiler}" -w -U__GNUC__ -D__GNUC__=12 "$@"\n')
    wrapper.chmod(0o755)
    cmake = find_tool("cmake")
    command = (cmake, "-S", HERE.parents[1], "-B", tmp_path, f"-DCMAKE_CXX_COMPILER={wrapper}")
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode != 0
    assert re.search(r"needs GCC 16 or later.* is GNU 12", " ".join(result.stderr.split()))
