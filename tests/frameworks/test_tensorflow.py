"""Against real TensorFlow."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensor_samples import FIXTURES, assert_tensors_equal, make_sample, make_tensorflow_samples

import pinbell

LARGE = {"large": make_sample("float32", (3, 500_001)), "longs": make_sample("int64", (300_001,))}


def write_with_tensorflow(path: Path, tensors: dict[str, np.ndarray]) -> None:
    tf.raw_ops.Save(
        filename=str(path),
        tensor_names=list(tensors),
        data=[tf.constant(it) for it in tensors.values()],
    )


def read_with_tensorflow(path: Path) -> dict[str, np.ndarray]:
    reader = tf.train.load_checkpoint(str(path))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def test_framework_reads_pinbell_checkpoint(tmp_path: Path) -> None:
    expected = {
        **make_tensorflow_samples(),
        **LARGE,
        "deepest": make_sample("int16", (2,) * 8),
        "a": np.int8(1),
        "a/b": np.int8(2),
        "a b": np.int8(3),
    }
    pinbell.save(expected, tmp_path / "ours.ckpt", format="tensorflow")
    assert_tensors_equal(read_with_tensorflow(tmp_path / "ours.ckpt"), expected)


def test_pinbell_reads_framework_checkpoint(tmp_path: Path) -> None:
    expected = {
        **make_tensorflow_samples(),
        **LARGE,
        **{f"small/{i}": make_sample("float32", (i,)) for i in range(600)},
    }
    write_with_tensorflow(tmp_path / "theirs.ckpt", expected)
    assert_tensors_equal(pinbell.load(tmp_path / "theirs.ckpt"), expected)


def test_a_block_is_not_read_again_for_each_of_its_small_tensors(tmp_path: Path) -> None:
    def get_bytes_read() -> int:
        return int(Path("/proc/self/io").read_text().split()[1])

    small = {f"a{i}": make_sample("float32", (3,)) for i in range(100)}
    write_with_tensorflow(tmp_path / "theirs", {**small, **LARGE})
    reader, before = pinbell.Reader(tmp_path / "theirs"), get_bytes_read()
    assert_tensors_equal({name: reader.load(name)[name] for name in small}, small)
    assert get_bytes_read() - before < 2 * LARGE["large"].nbytes


def test_tensorflow_reads_the_fixtures(tmp_path: Path) -> None:
    write_with_tensorflow(tmp_path / "new", make_tensorflow_samples())
    for path in tmp_path / "new", FIXTURES / "by-tensorflow.ckpt", FIXTURES / "by-pinbell.ckpt":
        assert_tensors_equal(read_with_tensorflow(path), make_tensorflow_samples())


def test_v2_and_partitioned_checkpoints_are_reported(tmp_path: Path) -> None:
    tf.train.Checkpoint(w=tf.Variable([1.0])).write(str(tmp_path / "v2"))
    for name in "v2", "v2.index":
        with pytest.raises(pinbell.BadCheckpoint, match="V2"):
            pinbell.load(tmp_path / name)
    halves = {
        "tensor_names": ["w", "w"],
        "shapes_and_slices": ["2 0,1", "2 1,1"],
        "data": [[1.0], [2.0]],
    }
    tf.raw_ops.SaveSlices(filename=str(tmp_path / "parts"), **halves)
    with pytest.raises(pinbell.BadCheckpoint, match="several slices"):
        pinbell.load(tmp_path / "parts")


def test_graph_passes_tensors_to_a_callback() -> None:
    def serve_table(token: tf.Tensor, table: tf.Tensor) -> str:
        return pinbell.serve_slices(token, {"table": table}, len(table) - 1)

    @tf.function(input_signature=[tf.TensorSpec([], tf.string), tf.TensorSpec([None, 2])])
    def graph(token: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        return tf.py_function(serve_table, [token, 2 * weights], tf.string)

    def serve(_: str, tensors: dict, max_key: int, selector: None) -> str:
        server.publish(tensors, max_key, selector)
        return server.served_at

    with pinbell.Server() as server, pinbell.register_callback(serve) as registration:
        served_at = graph(registration.token, [[1.0, 2.0], [3.0, 4.0]]).numpy().decode()
        assert pinbell.Client(served_at).slices([1])[0]["table"].tolist() == [6, 8]
    with pytest.raises(tf.errors.InvalidArgumentError, match="no callback was found"):
        graph(registration.token, [[1.0, 2.0]])
