"""Saving and loading checkpoints."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Literal, Union

import numpy as np

from pinbell import _arrays, _core
from pinbell._arrays import Array, Framework, Spec
from pinbell._targets import prepare_targets

Format = Literal["safetensors", "tensorflow"]
Path = Union[str, os.PathLike[str]]
# A bytes-like source is the checkpoint's contents, not a path.
Source = Union[Path, bytes, bytearray, memoryview]


class Builder:
    """Collects the tensors of a checkpoint. It reads their data only in build() or save()."""

    def __init__(self, format: Format = "safetensors") -> None:
        self._builder = _core.Builder(format)

    def add(self, name: str, tensor: Array) -> None:
        with _arrays.tensor_name_context(name):
            # GPU tensors are copied to the host one at a time, as they are written.
            if is_on_gpu := _arrays.is_torch(tensor) and not (tensor.is_cpu or tensor.is_meta):
                spec = _arrays.make_spec(tensor.dtype, tensor.shape)
            else:
                converted = _arrays.to_core(tensor)
        if is_on_gpu:
            self._builder.add_later(name, spec, lambda: _arrays.to_core(tensor))
        else:
            self._builder.add(name, converted)

    def add_metadata(self, key: str, value: str) -> None:
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(f"metadata entry is {key!r}: {value!r}; expected strings")
        self._builder.add_metadata(key, value)

    def build(self) -> bytes:
        return self._builder.build()

    def save(self, path: Path) -> None:
        """Atomic and durable: `path` always holds the old file or the complete new one."""
        self._builder.save(_encode(path))


class Reader:
    """Opens either format. Raises BadCheckpoint for a file that is truncated or corrupt."""

    def __init__(self, source: Source, *, verify: bool = True) -> None:
        if isinstance(source, (bytes, bytearray, memoryview)):
            self._reader = _core.Reader(_arrays.to_core(np.frombuffer(source, np.uint8)), verify)
        else:
            self._reader = _core.Reader(_encode(source), verify)
        self.format: str = self._reader.format
        self.has_checksums: bool = self._reader.has_checksums
        self.metadata: dict[str, str] = self._reader.metadata

    def specs(self) -> dict[str, Spec]:
        return _arrays.specs_from_core(self._reader.specs())

    def load(
        self, names: str | Iterable[str] | None = None, *, framework: Framework = "numpy"
    ) -> dict[str, Array]:
        framework = _arrays.check_framework(framework)
        return _arrays.from_core(self._reader.load(_arrays.to_name_list(names)), framework)

    def load_into(self, out: Mapping[str, Array]) -> None:
        """Reads into `out`, such as a state_dict, whose dtypes and shapes must match."""
        with prepare_targets(out) as targets:
            self._reader.load_into(targets)

    def verify(self) -> None:
        self._reader.verify()


def _encode(path: Path) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError(f"path {path!r} contains a NUL byte")
    return encoded


def save(
    tensors: Mapping[str, Array],
    path: Path,
    *,
    format: Format = "safetensors",
    metadata: Mapping[str, str] | None = None,
) -> None:
    builder = Builder(format)
    for name, tensor in tensors.items():
        builder.add(name, tensor)
    for key, value in (metadata or {}).items():
        builder.add_metadata(key, value)
    builder.save(path)


def load(
    source: Source, *, framework: Framework = "numpy", verify: bool = True
) -> dict[str, Array]:
    return Reader(source, verify=verify).load(framework=framework)
