"""rdma-core's own tests, unedited, as python3-pyverbs ships them."""

from __future__ import annotations

import gzip
import json
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
from sandbox import HERE, Sandbox, count_transferred_bytes

SHIPPED = Path("/usr/share/doc/rdma-core/tests")
VENDOR_SPECIFIC = re.compile(r"test_(mlx5|efa|cuda)")
CONNECTION_MANAGER = "tests.test_rdmacm.CMTestCase."


def unpack_suite(directory: Path) -> None:
    assert SHIPPED.exists(), f"python3-pyverbs is missing, or was installed without {SHIPPED}"
    directory.mkdir(mode=0o755)
    for file in SHIPPED.glob("*.py*"):
        text = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        (directory / file.name.removesuffix(".gz")).write_bytes(text)


def test_generic_tests_pass(sandbox: Sandbox, capsys: pytest.CaptureFixture[str]) -> None:
    unpack_suite(sandbox.directory / "tests")
    runner = shutil.copy(HERE / "suite_runner.py", sandbox.directory)
    command = ("/usr/bin/python3", runner, "tests/run_tests.py", "--dev", "pinbell0", "-v")
    result = sandbox.run("pinbell", "run", *command, status=None, PINBELL_LOG="info")
    print(result.stdout, re.sub(r"pinbell: QP .* moved .*\n", "", result.stderr))

    results = json.loads((sandbox.directory / "results.json").read_text())
    generic = Counter(results[name] for name in results if not VENDOR_SPECIFIC.search(name))
    counts = ", ".join(
        f"{generic[outcome]} {outcome}" for outcome in ("passed", "skipped", "failed")
    )
    with capsys.disabled():
        print(f"\nrdma-core's {sum(generic.values())} generic tests: {counts}")

    assert [name for name in results if results[name] == "failed"] == []
    assert result.returncode == 0
    assert generic["passed"] >= 110
    cm_results = [results[name] for name in results if name.startswith(CONNECTION_MANAGER)]
    assert len(cm_results) >= 10
    assert set(cm_results) == {"passed"}
    assert count_transferred_bytes(result.stderr) > 0
