"""Userspace alone, in a system with no kernel, systemd or DKMS."""

from collections.abc import Callable
from pathlib import Path

import pytest
from debian import INSTALL
from image import Image
from release import Release

EXAMPLES = "/usr/share/doc/libpinbell-dev/examples"
ImageCopier = Callable[[Image], Image]


@pytest.fixture(scope="module")
def runtime(work_directory: Path, container: Image, provisioned: Image, release: Release) -> Image:
    def install(image: Image) -> None:
        debs = " ".join(
            release.get_deb_path(name) for name in ("libpinbell1", "pinbell-tests", "pinbell")
        )
        image.run(f"apt-get -qq update && {INSTALL} {debs} && useradd --create-home user")

    return container.add_cached_layer(work_directory / "runtime", install)


@pytest.fixture(scope="module")
def development(work_directory: Path, runtime: Image, release: Release) -> Image:
    tools = "g++ make cmake pkg-config man-db bash-completion"
    script = f"{INSTALL} {release.get_deb_path('libpinbell-dev')} {tools}"
    return runtime.add_cached_layer(work_directory / "development", lambda image: image.run(script))


def test_userspace_packages_install_no_host_dependencies(runtime: Image) -> None:
    installed = runtime.run("dpkg-query -W -f '${Package}\\n'").split()
    assert "pinbell" in installed
    unexpected = ("dkms", "systemd", "linux-headers", "gcc-12:", "make", "libpinbell-dev")
    assert not [name for name in installed if f"{name}:".startswith(unexpected)]


def test_image_has_only_debians_cxx_runtime(runtime: Image) -> None:
    copies = runtime.run("find / -xdev -type f -name 'libstdc++.so*[0-9]' -printf '%f\\n'")
    assert copies == "libstdc++.so.6.0.30"


def test_tools_run(runtime: Image, copy_image: ImageCopier) -> None:
    image = copy_image(runtime)
    image.run("pinbell doctor", user="user")
    assert "mapped" in image.run("pinbell_copybw --size 64k", user="user")
    assert "mapped" in image.run("pinbell_copylat --size 64k", user="user")
    assert " 0 failed" in image.run("pinbell run pinbell_sanity", user="user")


def test_unmodified_programs_find_the_device(runtime: Image, copy_image: ImageCopier) -> None:
    image = copy_image(runtime)
    image.run(f"{INSTALL} ibverbs-utils")
    assert "pinbell0" in image.run("pinbell run ibv_devices", user="user")
    assert image.run("pinbell run ls /sys/class/infiniband/pinbell0/device/net") == "lo"
    image.run("""pinbell run sh -c 'eval "test -r ${TSAN_OPTIONS#suppressions=}"'""")


def test_dkms_package_installs_without_kernel(
    runtime: Image, copy_image: ImageCopier, release: Release
) -> None:
    output = copy_image(runtime).run(f"{INSTALL} {release.get_deb_path('pinbell-dkms')}")
    assert "no kernel is installed here" in output


@pytest.mark.parametrize(
    ("build", "run"),
    [
        ("cc {}/rdma_write.c $(pkg-config --cflags --libs pinbell-preload) -o rdma_write", ""),
        ("cc {}/rdma_write.c $(pkg-config --cflags --libs pinbell) -o rdma_write", "pinbell run"),
        ("cmake -S {} -B . && make", ""),
    ],
    ids=["pkg-config", "pkg-config-and-run", "find_package"],
)
def test_example_builds_and_runs(
    development: Image, copy_image: ImageCopier, build: str, run: str
) -> None:
    output = copy_image(development).run(
        f"{build.format(EXAMPLES)}\n{run} ./rdma_write", user="user"
    )
    assert "pinbell0 moved 1048576 bytes" in output


def test_tensor_example_builds_and_runs(development: Image, copy_image: ImageCopier) -> None:
    script = (
        f"cmake -S {EXAMPLES} -B . && make tensors\n./tensors\npinbell checkpoint verify rows.*"
    )
    output = copy_image(development).run(script, user="user")
    assert "20 21 0 1 saved" in output
    assert "its checksums match" in output


def test_every_program_and_function_has_man_page(development: Image) -> None:
    names = development.run(
        """cd /usr/bin && ls pinbell*
        nm -D --defined-only /usr/lib/*/libpinbell.so.1 |
            sed -n 's/.* T \\(.*\\)@@PINBELL_1$/\\1/p'"""
    ).split()
    assert {"pinbell", "pinbell_alloc"} <= set(names)
    for name in names:
        assert name in development.run(f"man --pager=cat {name}")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("pinbell r", "run"),
        ("pinbell d", "doctor"),
        ("pinbell stat --w", "--watch"),
        ("pinbell doctor --j", "--json"),
        ("pinbell run --i", "--inject"),
        ("pinbell run pinbell_san", "pinbell_sanity"),
        ("pinbell run --inject port_err @ 5 pinbell_san", "pinbell_sanity"),
        ("pinbell run pinbell_copybw --req", "--require-module"),
        ("pinbell_copylat -m l", "library"),
        ("pinbell_sanity --ap", "--apart"),
    ],
)
def test_bash_completes(development: Image, line: str, expected: str) -> None:
    script = f"""set +euo pipefail
        source /usr/share/bash-completion/bash_completion
        COMP_LINE='{line}' COMP_WORDS=({line})
        COMP_POINT=${{#COMP_LINE}} COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _completion_loader $COMP_WORDS
        $(complete -p $COMP_WORDS | cut -d ' ' -f 3) $COMP_WORDS \\
            ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}} 2>/dev/null
        printf '%s\\n' "${{COMPREPLY[@]}}" """
    assert set(development.run(script).split()) == {expected}
