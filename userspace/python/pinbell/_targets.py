"""The destination arrays of load_into() and fetch_into()."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from pinbell import _core
from pinbell._arrays import Array, check_dense, is_torch, tensor_name_context, to_core


def _get_staging_array(value: Array) -> Array:
    """Returns `value` if it is contiguous native host memory, and otherwise a temporary array."""
    if is_torch(value):
        check_dense(value)
        if value.is_cpu and value.is_contiguous() and not (value.is_conj() or value.is_neg()):
            return value
        return importlib.import_module("torch").empty(value.shape, dtype=value.dtype, device="cpu")
    if not isinstance(value, np.ndarray) or not value.flags.writeable:
        raise ValueError("the target is neither a writable NumPy array nor a PyTorch tensor")
    if value.flags.c_contiguous and value.dtype.isnative:
        return value
    return np.empty(value.shape, value.dtype.newbyteorder("="))


def _increment_autograd_version(value: Array) -> None:
    """Makes a backward pass that needs the old values raise, as it does after copy_()."""
    graph = sys.modules["torch"].autograd.graph
    if hasattr(graph, "increment_version") and not value.is_inference():  # from PyTorch 2.1 on
        graph.increment_version(value)


@contextmanager
def prepare_targets(out: Mapping[str, Array]) -> Iterator[dict[str, _core.Tensor]]:
    targets, copies = {}, {}
    for name, value in out.items():
        with tensor_name_context(name):
            staging = _get_staging_array(value)
            targets[name] = to_core(staging)
        if staging is not value:
            copies[name] = value, staging
        elif is_torch(value):
            _increment_autograd_version(value)
    yield targets
    # In reverse order, so that tied arrays get the first name's values, as in C++.
    for name in sorted(copies, reverse=True):
        value, staging = copies[name]
        if is_torch(value):
            value.detach().copy_(staging)
        else:
            value[...] = staging
