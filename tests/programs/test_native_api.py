"""The native API's README example, public headers and man pages."""

from __future__ import annotations

import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from sandbox import HERE, INCLUDE, SYSTEM_CXX, TIMEOUT_S, Sandbox, find_tool

ROOT = HERE.parents[1]
EXAMPLE = ROOT / "userspace/examples/hello.c"
MANUAL = ROOT / "userspace/man"
DECLARED = set(re.findall(r"\b(pinbell_\w+)\(", (INCLUDE / "pinbell/pinbell.h").read_text()))


def compile_example(sandbox: Sandbox) -> Path:
    libraries = sandbox.prefix / "lib"
    linking = (f"-L{libraries}", f"-Wl,-R,{libraries},--no-as-needed", "-lpinbell")
    return sandbox.compile(str(EXAMPLE), *linking)


def test_readme_example_matches_source() -> None:
    assert f"```c\n{EXAMPLE.read_text()}```" in (ROOT / "README.md").read_text()


@pytest.mark.parametrize("launcher", [(), ("pinbell", "run")], ids=["alone", "preloaded"])
def test_example_transfers_message(sandbox: Sandbox, launcher: tuple[str, ...]) -> None:
    program = compile_example(sandbox)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    with sandbox.start(*launcher, program, port, "world") as sender:
        assert sandbox.run(*launcher, program, port).stdout == "success: hello, world\n"
        assert sender.wait(TIMEOUT_S) == 0


def test_example_reports_invalid_port(sandbox: Sandbox) -> None:
    result = sandbox.run(compile_example(sandbox), "70000", status=1)
    assert "the port in address" in result.stderr


def test_cuda_stream_error_names_missing_requirement(sandbox: Sandbox) -> None:
    script = (
        "import ctypes, sys; api = ctypes.CDLL(sys.argv[1]); stream = ctypes.c_void_p();"
        "api.pinbell_last_error.restype = ctypes.c_char_p;"
        "print(api.pinbell_create_cuda_stream(None, ctypes.byref(stream)),"
        "      api.pinbell_last_error())"
    )
    result = sandbox.run("/usr/bin/python3", "-c", script, sandbox.prefix / "lib/libpinbell.so.1")
    assert re.match(r"-95 .*need libcuda.so.1|-22 .*the context of cuda_stream", result.stdout)


@pytest.mark.parametrize("compiler", ["gcc16", "system", "nvcc"])
@pytest.mark.parametrize(
    ("standard", "header"),
    [
        ("c99", "pinbell.h"),
        ("c++11", "pinbell.h"),
        ("c++17", "pinbell.hpp"),
        ("c++20", "tensor.hpp"),
    ],
)
def test_each_header_compiles_alone(
    tmp_path: Path, compiler: str, standard: str, header: str
) -> None:
    is_cxx = "+" in standard
    source = tmp_path / ("header.cpp" if is_cxx else "header.c")
    source.write_text(f"#include <pinbell/{header}>\n")
    options = [f"-std={standard}", "-Wall", "-Wextra", "-Wshadow", "-Werror"]
    if compiler == "nvcc":
        if not shutil.which("nvcc"):
            pytest.skip("nvcc is not installed")
        command = ["nvcc", "-ccbin", SYSTEM_CXX, "-Werror", "all-warnings"]
        command += ["-x", "cu", options[0]] if is_cxx else ["-Xcompiler", options[0]]
    else:
        driver = find_tool("g++") if compiler == "gcc16" else SYSTEM_CXX
        command = [driver, "-x", "c++" if is_cxx else "c", *options]
    subprocess.run([*command, f"-I{INCLUDE}", "-c", source], cwd=tmp_path, check=True)


def test_library_exports_what_the_header_declares(prefix: Path) -> None:
    command = ["nm", "--dynamic", "--defined-only", prefix / "lib/libpinbell.so.1"]
    symbols = subprocess.check_output(command, text=True)
    assert set(re.findall(r"(\w+)@@PINBELL_1$", symbols, re.MULTILINE)) == DECLARED


@pytest.mark.parametrize("function", sorted(DECLARED))
def test_each_function_has_a_manual_page(function: str) -> None:
    page = (MANUAL / f"{function}.3").read_text()
    if link := re.fullmatch(r"\.so man3/(.*)\n", page):
        page = (MANUAL / link[1]).read_text()
    names, synopsis, description = re.split(r"\.SH (?:SYNOPSIS|DESCRIPTION)\n", page)
    assert re.search(rf"\b{function}\b", names)
    assert f"{function}(" in synopsis
    assert f".BR {function} ()" in description
