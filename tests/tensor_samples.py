"""Deterministic tensors, which match the fixtures that real frameworks wrote."""

from __future__ import annotations

from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).parent / "tensor/fixtures"
TENSORFLOW_DTYPES = ("float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool")
NUMPY_DTYPES = (*TENSORFLOW_DTYPES, "uint16", "uint32", "uint64", "float16", "complex64")


def make_pattern_bytes(length: int) -> np.ndarray:
    """Covers every byte value, and therefore NaNs and negative numbers."""
    return (np.arange(length, dtype=np.uint64) ** 2 * 2654435761 >> 13).astype(np.uint8)


def make_sample(dtype: str, shape: tuple[int, ...] = (5, 13)) -> np.ndarray:
    raw = make_pattern_bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize)
    return (raw % 2 if dtype == "bool" else raw).view(dtype).reshape(shape)


def make_samples(dtypes: tuple[str, ...]) -> dict[str, np.ndarray]:
    edge_cases = {
        "scalar": make_sample("float64", ()),
        "empty": make_sample("int32", (2, 0)),
        "重み/é": make_sample("int8"),
    }
    return {**edge_cases, **{dtype: make_sample(dtype) for dtype in dtypes}}


def make_tensorflow_samples() -> dict[str, np.ndarray]:
    strings = np.array([[b"", b"a\0"], ["é".encode(), b"x" * 300]], dtype=object)
    return {**make_samples(TENSORFLOW_DTYPES), "strings": strings}


def to_comparable(array: np.ndarray) -> tuple[object, ...]:
    array = np.asarray(array)
    return array.dtype, array.shape, array.tolist() if array.dtype == object else array.tobytes()


def assert_tensors_equal(actual: dict[str, np.ndarray], expected: dict[str, np.ndarray]) -> None:
    assert sorted(actual) == sorted(expected)
    for name in expected:
        assert to_comparable(actual[name]) == to_comparable(expected[name]), name
