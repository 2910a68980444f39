"""pinbell checkpoint."""

from __future__ import annotations

import json
import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import pytest
from tensor_samples import TENSORFLOW_DTYPES, assert_tensors_equal, make_samples

import pinbell

PINBELL = Path(pinbell.__file__).parents[3] / "bin/pinbell"


def run_command(*arguments: str | Path, status: int = 0) -> subprocess.CompletedProcess[str]:
    result = subprocess.run([PINBELL, "checkpoint", *arguments], capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result


@pytest.fixture
def file(tmp_path: Path) -> Path:
    pinbell.save(make_samples(TENSORFLOW_DTYPES), tmp_path / "a model", metadata={"step": "12"})
    return tmp_path / "a model"


def test_show(file: Path) -> None:
    text = run_command("show", file).stdout
    assert text.startswith("safetensors, 11 tensors")
    assert "'step' = '12'" in text
    assert any(line.split()[1:] == ["I8[5,", "13]", "'重み/é'"] for line in text.splitlines())
    listed = json.loads(run_command("show", "--json", file).stdout)["tensors"]
    assert listed["重み/é"] == {"dtype": "I8", "shape": [5, 13], "bytes": 65}


def test_show_escapes_control_characters_in_names(tmp_path: Path) -> None:
    pinbell.save({"\x1b[2J\x9b2J\n": np.zeros(1)}, tmp_path / "w")
    for options in (), ("--json",):
        assert not {"\x1b", "\x9b"} & set(run_command("show", tmp_path / "w", *options).stdout)


def test_verify(file: Path) -> None:
    assert "its checksums match" in run_command("verify", file).stdout
    file.write_bytes(file.read_bytes()[:-1] + b"\x55")
    assert "fails the checksum of" in run_command("verify", file, status=1).stderr
    assert (
        "fails the checksum of"
        in run_command("convert", file, file.with_name("b"), status=1).stderr
    )
    assert list(file.parent.iterdir()) == [file]


def test_convert_round_trip(file: Path) -> None:
    other = file.with_name("other")
    assert (
        "metadata is omitted"
        in run_command("convert", file, other, "--format", "tensorflow").stderr
    )
    assert pinbell.Reader(other).format == "tensorflow"
    assert not run_command("convert", other, other).stderr
    assert pinbell.Reader(other).format == "safetensors"
    assert_tensors_equal(pinbell.load(other), make_samples(TENSORFLOW_DTYPES))


def test_failed_convert_leaves_the_input_unchanged(file: Path) -> None:
    before = file.read_bytes()
    assert (
        "another file" in run_command("convert", file, file, "--format=tensorflow", status=1).stderr
    )
    assert (
        "use safetensors or"
        in run_command("convert", file, file, "--format", "onnx", status=1).stderr
    )
    assert "OUT is required" in run_command("convert", file, status=2).stderr
    assert file.read_bytes() == before


def test_progress_bar_appears_only_on_a_terminal(file: Path) -> None:
    assert not run_command("verify", file).stderr
    screen, terminal = pty.openpty()
    subprocess.run(
        [PINBELL, "checkpoint", "verify", file],
        stdout=subprocess.DEVNULL,
        stderr=terminal,
        check=True,
    )
    assert b"#] 100%" in os.read(screen, 65536)
