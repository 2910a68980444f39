"""rdma-core dereferences private pointers in its objects, so it must not receive pinbell's."""

from __future__ import annotations

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

HEADERS = ("infiniband/verbs.h", "rdma/rdma_cma.h", "rdma/rdma_verbs.h", "rdma/rsocket.h")

# Any other struct counts as a pinbell object, so that a new object type fails the test.
PLAIN_DATA = re.compile(
    r"\w+_attr(_ex)?|rdma_addrinfo|sockaddr|iovec|msghdr|pollfd|timeval|epoll_event"
)
UNSUPPORTED_OBJECTS = {"ibv_dmah", "ibv_comp_cntr"}

LEFT_TO_RDMA_CORE = {
    "ibv_ack_async_event": "touches only public fields",
    "ibv_ack_cq_events": "touches only public fields",
    "ibv_get_device_name": "touches only public fields",
    "rdma_get_dst_port": "touches only public fields",
    "rdma_get_src_port": "touches only public fields",
}

# Exports with no prototype in the headers.
KNOWN_TO_TAKE_NO_OBJECT = re.compile(
    r"ibv_(copy_\w+_kern|do(nt)?fork_range|get_sysfs_path|read_sysfs_file)"
)

DISCOVERY_HOOKS = {"__xstat", "access", "dlopen", "opendir", "stat", "stat64", "statx"}
MEMORY_HOOKS = {
    *("mmap", "mmap64", "munmap", "mremap", "mprotect", "pkey_mprotect", "shmat", "shmdt"),
    *("dlclose", "mlockall", "free", "realloc", "malloc_trim", "brk", "sbrk"),
}


def read_output(*command: str | Path, stdin: str = "") -> str:
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=True).stdout


def read_exports(library: str | Path) -> dict[str, str]:
    """Maps each name to the version that a new program binds to; empty if it has none."""
    found = {}
    for line in read_output("nm", "--dynamic", "--defined-only", library).splitlines():
        _, kind, symbol = line.split()
        name, _, version = symbol.partition("@@")
        if kind != "A" and "@" not in name:
            found[name] = version
    return found


@dataclass
class Library:
    exports: dict[str, str]
    headers: str

    def has_object_parameter(self, name: str) -> bool:
        prototype = re.search(rf"\b{name}\s*\(([^)]*)\)\s*[;_]", self.headers)
        if not prototype:
            return not KNOWN_TO_TAKE_NO_OBJECT.fullmatch(name)
        structs = set(re.findall(r"struct (\w+)\s*\*", prototype[1])) - UNSUPPORTED_OBJECTS
        return not all(map(PLAIN_DATA.fullmatch, structs))

    def list_object_calls(self) -> set[str]:
        public = (name for name, version in self.exports.items() if "PRIVATE" not in version)
        return set(filter(self.has_object_parameter, public))


@pytest.fixture(
    scope="module",
    params=[(origin, name) for origin in ("installed", "conda") for name in ("ibverbs", "rdmacm")],
    ids="-".join,
)
def rdma_library(request: pytest.FixtureRequest) -> Library:
    origin, name = request.param
    if origin == "conda":
        conda = request.getfixturevalue("conda")
        file, flags = conda / f"lib/lib{name}.so", [f"-I{conda}/include"]
    else:
        file, flags = read_output("gcc", f"-print-file-name=lib{name}.so").strip(), []
    includes = "".join(f"#include <{header}>\n" for header in HEADERS)
    return Library(read_exports(file), read_output("gcc", "-E", "-P", *flags, "-", stdin=includes))


@pytest.fixture
def preload_exports(prefix: Path) -> dict[str, str]:
    return read_exports(prefix / "lib/libpinbell-preload.so")


def test_every_object_call_is_interposed(
    preload_exports: dict[str, str], rdma_library: Library
) -> None:
    needed = rdma_library.list_object_calls()
    assert needed & {"ibv_query_ece", "rdma_migrate_id"}
    assert sorted(needed - preload_exports.keys() - LEFT_TO_RDMA_CORE.keys()) == []


def test_symbol_versions_match_rdma_core(
    preload_exports: dict[str, str], rdma_library: Library
) -> None:
    # Its version is renamed with each rdma-core, and an unversioned symbol matches any.
    assert preload_exports.pop("ibv_query_gid_type") == ""
    shared = preload_exports.keys() & rdma_library.exports.keys()
    assert {name: preload_exports[name] for name in shared} == {
        name: rdma_library.exports[name] for name in shared
    }


def test_preload_exports_only_rdma_calls_and_its_hooks(preload_exports: dict[str, str]) -> None:
    others = {
        name: preload_exports[name]
        for name in preload_exports
        if not re.match("_?ibv_|rdma_", name)
    }
    assert others == dict.fromkeys(DISCOVERY_HOOKS | MEMORY_HOOKS, "")


def test_library_exports_only_its_own_names(prefix: Path) -> None:
    names = read_exports(prefix / "lib/libpinbell.so.1")
    assert "pinbell_alloc" in names
    assert [name for name in names if not name.startswith("pinbell_")] == []


def test_library_needs_no_static_tls(prefix: Path) -> None:
    assert "STATIC_TLS" not in read_output("readelf", "--dynamic", prefix / "lib/libpinbell.so.1")
