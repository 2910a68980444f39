"""Conversion between framework arrays and _core.Tensor, with no copy where possible."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from pinbell import _core, _dtypes

Framework = Literal["numpy", "torch"]
# A NumPy array, a PyTorch tensor, or any object that supports DLPack or the buffer protocol.
Array = Any


class Spec(NamedTuple):
    """A tensor's dtype and shape. `dtype` is the safetensors name, such as "F32"."""

    dtype: str
    shape: tuple[int, ...]


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def make_spec(dtype: object, shape: Iterable[int]) -> _core.Spec:
    name, lengths = _dtypes.get_dtype_name(dtype), list(shape)
    if any(length < 0 for length in lengths):
        raise ValueError(f"shape is {lengths}; expected no negative dimension")
    if name == _dtypes.PACKED_F4 and dtype != name:
        lengths = [*lengths[:-1], 2 * (lengths or [1])[-1]]
    return _core.Spec(name, lengths)


def check_dense(value: Array) -> None:
    if value.is_meta or value.is_nested or str(value.layout) != "torch.strided":
        raise ValueError("a sparse, nested or meta tensor has no dense memory")
    if hasattr(value, "full_tensor"):
        raise ValueError(
            "a DTensor is sharded over processes; pass its full_tensor() or to_local()"
        )
    if value.numel() != 0 and value.untyped_storage().nbytes() == 0:
        raise ValueError("the tensor's storage has been freed")


def _from_torch(value: Array) -> _core.Tensor:
    check_dense(value)
    name = _dtypes.get_dtype_name(value.dtype)
    # A detached alias keeps this storage alive if the original's storage is replaced.
    dense = value.detach()
    if dense.is_conj() or dense.is_neg() or not dense.is_cpu:
        dense = dense.resolve_conj().resolve_neg().cpu()
    if dense.data_ptr() == 0 and dense.numel() != 0:
        raise ValueError("the tensor is a wrapper subclass, which has no storage")
    if name == _dtypes.PACKED_F4:
        dense = dense.contiguous()
        return _core.Tensor(
            name, make_spec(dense.dtype, dense.shape).shape, dense.data_ptr(), None, dense
        )
    strides = None if dense.is_contiguous() else [s * dense.element_size() for s in dense.stride()]
    return _core.Tensor(name, dense.shape, dense.data_ptr(), strides, dense)


def _encode(text: object) -> bytes:
    if not isinstance(text, (str, bytes)):
        raise ValueError(f"a {type(text).__name__} is neither an array nor a string")
    return text.encode() if isinstance(text, str) else bytes(text)


def _as_numpy(value: Array) -> Array:
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    # NumPy's fixed-width string dtypes would drop trailing NUL bytes.
    array = np.asarray(value)
    is_plain_text = array.dtype.kind in "SU" and not hasattr(value, "dtype")
    return np.array(value, dtype=object) if is_plain_text else array


def to_core(value: Array) -> _core.Tensor:
    if type(value) is not np.ndarray:
        if is_torch(value):
            return _from_torch(value)
        value = _as_numpy(value)
    if value.dtype.kind in "OSUT":
        return _core.Tensor(value.shape, [_encode(text) for text in value.flat])
    if not value.dtype.isnative:
        value = value.astype(value.dtype.newbyteorder("="))
    return _core.Tensor(
        _dtypes.get_dtype_name(value.dtype), value.shape, value.ctypes.data, value.strides, value
    )


class tensor_name_context:
    """Prefixes a ValueError with a tensor's name. A class, since @contextmanager is slow."""

    def __init__(self, name: object) -> None:
        if not isinstance(name, str):
            raise TypeError(f"tensor name is {name!r}; expected a str")
        self._name = name

    def __enter__(self) -> None:
        try:
            self._name.encode()
        except ValueError as error:
            self.__exit__(ValueError, error, None)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, ValueError):
            raise ValueError(f"{self._name!r}: {error}") from None


def all_to_core(tensors: Mapping[str, Array]) -> dict[str, _core.Tensor]:
    converted = {}
    for name, value in tensors.items():
        with tensor_name_context(name):
            converted[name] = to_core(value)
    return converted


def to_numpy(tensor: _core.Tensor) -> Array:
    spec = tensor.spec
    name, shape = spec.dtype, spec.shape
    if name == "STRING":
        return np.array(tensor.strings(), dtype=object).reshape(shape)
    dtype = _dtypes.to_numpy_dtype(name)
    if tensor.is_contiguous and 0 not in shape:
        return np.ndarray(shape, dtype, cast(memoryview, tensor))
    array = np.empty(shape, dtype)
    tensor.copy_to(to_core(array))
    return array


def _to_torch(tensor: _core.Tensor) -> Array:
    name, shape = tensor.spec.dtype, tensor.spec.shape
    if name == _dtypes.PACKED_F4:
        if shape[-1] % 2 != 0:
            raise ValueError(
                f"shape is {shape}, but PyTorch packs {name} in pairs along the last dimension"
            )
        shape[-1] //= 2
    torch, dtype = importlib.import_module("torch"), _dtypes.to_torch_dtype(name)
    if 0 in shape:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.frombuffer(tensor, dtype=torch.uint8).view(dtype).view(shape)


def from_core(tensors: Mapping[str, _core.Tensor], framework: Framework) -> dict[str, Array]:
    """The arrays alias the tensors' memory, which must be writable by the caller."""
    convert = {"numpy": to_numpy, "torch": _to_torch}[framework]
    return {name: convert(tensor) for name, tensor in tensors.items()}


def check_framework(framework: Framework) -> Framework:
    if framework not in ("numpy", "torch"):
        raise ValueError(f'framework is {framework!r}; expected "numpy" or "torch"')
    return framework


def specs_from_core(specs: Mapping[str, _core.Spec]) -> dict[str, Spec]:
    return {name: Spec(spec.dtype, tuple(spec.shape)) for name, spec in specs.items()}


def to_name_list(names: str | Iterable[str] | None) -> list[str] | None:
    return None if names is None else [names] if isinstance(names, str) else list(names)
