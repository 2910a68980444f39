"""Checkpoints from Python, with NumPy alone."""

from __future__ import annotations

import array
import errno
import gc
import json
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from tensor_samples import (
    FIXTURES,
    NUMPY_DTYPES,
    assert_tensors_equal,
    make_pattern_bytes,
    make_samples,
    make_tensorflow_samples,
)

import pinbell

FORMATS = ["safetensors", "tensorflow"]


def test_loads_fixture_written_by_tensorflow() -> None:
    assert_tensors_equal(pinbell.load(FIXTURES / "by-tensorflow.ckpt"), make_tensorflow_samples())


def test_loads_fixture_written_by_safetensors() -> None:
    reader = pinbell.Reader(FIXTURES / "by-safetensors.safetensors")
    assert (reader.format, reader.metadata, reader.has_checksums) == (
        "safetensors",
        {"format": "pt"},
        False,
    )
    assert_tensors_equal(reader.load(make_samples(NUMPY_DTYPES)), make_samples(NUMPY_DTYPES))
    assert reader.specs()["bfloat16"] == pinbell.Spec("BF16", (4, 32))


@pytest.mark.parametrize("name", ["by-pinbell.safetensors", "by-pinbell.ckpt"])
def test_loads_fixtures_written_by_the_first_release(name: str) -> None:
    expected = make_tensorflow_samples() if name.endswith("ckpt") else make_samples(NUMPY_DTYPES)
    assert pinbell.Reader(FIXTURES / name).has_checksums
    assert_tensors_equal(pinbell.load(FIXTURES / name), expected)


@pytest.mark.parametrize("format", FORMATS)
def test_saves_strided_big_endian_buffer_and_dlpack_inputs(format: str, tmp_path: Path) -> None:
    class OnlyDlpack:
        __dlpack__ = staticmethod(lambda *_, **options: np.arange(3.0).__dlpack__(**options))
        __dlpack_device__ = staticmethod(lambda: (1, 0))

    grid = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
    plain = {
        "turned": grid.T,
        "stepped": grid[::-1, :, ::2],
        "wide": np.broadcast_to(grid, (2, 2, 3, 4)),
    }
    inputs = {
        "big-endian": grid.astype(">i4"),
        "buffer": array.array("h", [1, 2]),
        "dlpack": OnlyDlpack(),
        "step": 7,
    }
    expected = {
        "big-endian": grid,
        "buffer": np.int16([1, 2]),
        "dlpack": np.arange(3.0),
        "step": np.int64(7),
    }
    pinbell.save({**plain, **inputs}, tmp_path / "é", format=format)
    assert_tensors_equal(pinbell.load(tmp_path / "é"), {**plain, **expected})


@pytest.mark.parametrize("format", FORMATS)
def test_a_builder_keeps_its_arrays_and_copies_none_until_it_builds(format: str) -> None:
    builder, values = pinbell.Builder(format), np.zeros(1000, np.float32)
    builder.add("w", values)
    values[5] = 1
    del values
    gc.collect()
    assert pinbell.load(builder.build())["w"].sum() == 1


def test_saves_str_bytes_and_unicode_arrays() -> None:
    builder = pinbell.Builder("TensorFlow")
    builder.add("list", ["é", "a\0"])
    builder.add("unicode", np.array(["x", "yz"]))
    builder.add("one", b"raw")
    loaded = {name: value.tolist() for name, value in pinbell.load(builder.build()).items()}
    assert loaded == {"list": ["é".encode(), b"a\0"], "unicode": [b"x", b"yz"], "one": b"raw"}


def test_loading_into_arrays_of_any_layout() -> None:
    expected = make_samples(("int16", "float32"))
    builder = pinbell.Builder()
    for name, value in expected.items():
        builder.add(name, value)
    reader = pinbell.Reader(builder.build())
    out = {name: np.zeros_like(value) for name, value in expected.items()}
    out["int16"] = np.zeros((13, 5), np.int16).T
    reader.load_into(out)
    assert_tensors_equal(out, expected)
    with pytest.raises(ValueError, match=r"'int16' is I16\[5, 13\], but its target is I16\[65\]"):
        reader.load_into({"int16": np.zeros(65, np.int16)})
    with pytest.raises(ValueError, match="'int16': the target is neither a writable"):
        reader.load_into({"int16": np.broadcast_to(np.int16(0), (5, 13))})


def test_errors_use_builtin_types_and_name_the_cause(tmp_path: Path) -> None:
    with pytest.raises(FileNotFoundError, match="absent"):
        pinbell.load(tmp_path / "absent")
    with pytest.raises(pinbell.BadCheckpoint, match="git lfs pull"):
        pinbell.load(b"version https://git-lfs.example/spec/v1\noid sha256:0\n")
    with pytest.raises(ValueError, match="'w': dtype is 'complex128'"):
        pinbell.save({"w": np.zeros(1, complex)}, tmp_path / "w")
    with pytest.raises(ValueError, match="'model': a dict is neither"):
        pinbell.save({"model": {"w": np.zeros(1)}}, tmp_path / "w")
    with pytest.raises(ValueError, match="use safetensors or tensorflow"):
        pinbell.Builder("pickle")
    with pytest.raises(TypeError, match="'step': 12; expected strings"):
        pinbell.save({}, tmp_path / "w", metadata={"step": 12})
    assert list(tmp_path.iterdir()) == []


def test_error_message_escapes_a_non_utf8_path(tmp_path: Path) -> None:
    (tmp_path / "\udcff").touch()
    with pytest.raises(pinbell.BadCheckpoint, match=r"\\xff' is empty"):
        pinbell.load(tmp_path / "\udcff")


def test_v2_prefix_is_reported(tmp_path: Path) -> None:
    (tmp_path / "model.ckpt.index").touch()
    with pytest.raises(pinbell.BadCheckpoint, match="prefix of a TensorFlow V2"):
        pinbell.load(tmp_path / "model.ckpt")


@pytest.mark.parametrize("step", [1, 2], ids=["contiguous", "strided"])
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_tied_targets_get_the_first_name_in_sorted_order(step: int, names: str) -> None:
    builder, tied = pinbell.Builder(), np.zeros(3 * step)[::step]
    builder.add("a", np.full(3, 1.0))
    builder.add("b", np.full(3, 2.0))
    pinbell.Reader(builder.build()).load_into(dict.fromkeys(names, tied))
    assert tied.tolist() == [1] * 3


def test_odd_f4_dimension_is_rejected_for_pytorch() -> None:
    header = json.dumps({"w": {"dtype": "F4", "shape": [2, 1], "data_offsets": [0, 1]}}).encode()
    with pytest.raises(ValueError, match="in pairs"):
        pinbell.load(len(header).to_bytes(8, "little") + header + b"x", framework="torch")


def test_keyboard_interrupt_cancels_a_save(tmp_path: Path) -> None:
    script = """if True:
        import numpy as np, pinbell, resource, signal
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 30, 1 << 30))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            pinbell.save({"w": np.broadcast_to(np.int8([[1], [2]]), (1 << 32, 2, 1))}, "w")
        except KeyboardInterrupt as interrupt:
            print(interrupt.__context__)"""
    assert subprocess.check_output([sys.executable, "-Bc", script], cwd=tmp_path) == b"None\n"
    assert list(tmp_path.iterdir()) == []


def test_other_threads_run_during_a_save(tmp_path: Path) -> None:
    """With no forced switches, the saver keeps the GIL until it releases it or exits."""
    builder = pinbell.Builder()
    builder.add("w", np.broadcast_to(make_pattern_bytes(1 << 20), (64, 1 << 20)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        saver = threading.Thread(target=builder.save, args=[tmp_path / "w"])
        saver.start()
        was_saving = saver.is_alive()
        saver.join()
    finally:
        sys.setswitchinterval(interval)
    assert was_saving


def test_a_full_disk_leaves_the_old_file(tmp_path: Path) -> None:
    if subprocess.run(["unshare", "-rm", "true"]).returncode != 0:
        pytest.skip("this system lets no unprivileged user mount a small file system")
    script = """if True:
        import json, os, numpy as np, pinbell
        pinbell.save({"w": np.ones(3)}, "w")
        try:
            pinbell.save({"w": np.zeros(1 << 20)}, "w")
        except OSError as error:
            print(json.dumps([error.errno, os.listdir(), pinbell.load("w")["w"].sum()]))"""
    shell = 'mount -t tmpfs -o size=1m small "$0" && cd "$0" && exec "$@"'
    command = ["unshare", "-rm", "sh", "-c", shell, tmp_path, sys.executable, "-Bc", script]
    assert json.loads(subprocess.check_output(command)) == [errno.ENOSPC, ["w"], 3]
