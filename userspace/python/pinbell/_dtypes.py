"""The NumPy and PyTorch names of the safetensors dtypes."""

from __future__ import annotations

import importlib
from functools import cache
from typing import Any

import numpy as np

_NUMPY_NAMES = {
    "BOOL": "bool",
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "C64": "complex64",
}
_ML_DTYPES_NAMES = {
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
# One PyTorch element is two values of this dtype.
PACKED_F4 = "F4"
_TORCH_NAMES = {**_NUMPY_NAMES, **_ML_DTYPES_NAMES, PACKED_F4: "float4_e2m1fn_x2"}
_SAFETENSORS_NAMES = {framework_name: name for name, framework_name in _TORCH_NAMES.items()}


@cache
def get_dtype_name(dtype: object) -> str:
    """Returns the safetensors name of a NumPy or PyTorch dtype, or of "BF16" or "bfloat16"."""
    if isinstance(dtype, str) and dtype.upper() in _TORCH_NAMES and dtype[:1].isupper():
        return dtype.upper()
    framework_name = str(np.dtype(dtype) if isinstance(dtype, type) else dtype).removeprefix(
        "torch."
    )
    if framework_name not in _SAFETENSORS_NAMES:
        supported = ", ".join(_SAFETENSORS_NAMES)
        raise ValueError(f"dtype is {framework_name!r}; expected one of {supported}")
    return _SAFETENSORS_NAMES[framework_name]


@cache
def to_numpy_dtype(name: str) -> np.dtype[Any]:
    if name in _NUMPY_NAMES:
        return np.dtype(_NUMPY_NAMES[name])
    if name not in _ML_DTYPES_NAMES:
        raise ValueError(f"NumPy has no type for {name}, which packs its elements")
    try:
        scalar: type[np.generic] = getattr(
            importlib.import_module("ml_dtypes"), _ML_DTYPES_NAMES[name]
        )
        return np.dtype(scalar)
    except (ImportError, AttributeError):
        hint = 'pass framework="torch", or install the newest ml_dtypes'
        raise ValueError(f"NumPy has no type for {name}; {hint}") from None


@cache
def to_torch_dtype(name: str) -> object:
    dtype = getattr(importlib.import_module("torch"), _TORCH_NAMES.get(name, name), None)
    if dtype is None:
        raise ValueError(f"this PyTorch version has no dtype for {name}")
    return dtype
