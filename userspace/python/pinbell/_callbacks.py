"""Callbacks that publish a computation's tensors. The registry is shared with C++."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from typing import NoReturn, Optional

import numpy as np

from pinbell import _arrays, _core
from pinbell._arrays import Array
from pinbell._slices import Selector, check_max_key

Callback = Callable[[str, Mapping[str, Array], int, Optional[Selector]], str]
_CoreTensors = dict[str, _core.Tensor]
_CoreSelector = Callable[[_CoreTensors, int], _CoreTensors]


def _to_arrays(tensors: _CoreTensors) -> dict[str, Array]:
    """Returns Python arrays unchanged, and copies C++ tensors, which may not outlive the call."""
    return {
        name: _arrays.to_numpy(tensor).copy() if tensor.source is None else tensor.source
        for name, tensor in tensors.items()
    }


class Registration:
    """Registers a callback until close(), the end of its `with` block, or garbage collection."""

    def __init__(self, callback: Callback) -> None:
        def call(
            token: str, tensors: _CoreTensors, max_key: int, select: _CoreSelector | None
        ) -> str:
            def selector(inputs: Mapping[str, Array], key: int) -> dict[str, Array]:
                assert select
                return _to_arrays(
                    select(tensors if inputs is arrays else _arrays.all_to_core(inputs), key)
                )

            arrays = _to_arrays(tensors)
            served_at = callback(token, arrays, max_key, selector if select else None)
            if not isinstance(served_at, (str, bytes)):
                raise TypeError(f"callback returned {type(served_at).__name__}; expected served_at")
            return served_at

        if not callable(callback):
            raise TypeError(f"callback is a {type(callback).__name__}; expected a callable")
        # The garbage collector cannot traverse the registry, so a strong reference there would
        # leak an object that registers its own method.
        self._registration = _core.Registration(weakref.proxy(call))
        self._call: object = call
        self.token: str = self._registration.token

    def __enter__(self) -> Registration:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a registration cannot be copied; pass its token")

    def close(self) -> None:
        """Unregisters the callback, and waits for the calls in progress on other threads."""
        self._registration.close()
        self._call = None


def register_callback(callback: Callback) -> Registration:
    """Registers `callback(token, tensors, max_key, selector)`, which returns a served_at URI."""
    return Registration(callback)


def serve_slices(
    token: str | bytes | Array,
    tensors: Mapping[str, Array],
    max_key: int,
    selector: Selector | None = None,
) -> str:
    """Calls the callback of `token` once. Raises ValueError if `token` is not registered."""

    def select(inputs: _CoreTensors, key: int) -> _CoreTensors:
        assert selector
        return _arrays.all_to_core(selector(_to_arrays(inputs), key))

    text = np.asarray(token).item()  # a graph's token is a scalar tensor
    if not isinstance(text, (str, bytes)):
        raise TypeError(f"token is a {type(text).__name__}; expected a string")
    return _core.serve_slices(
        (text.decode(errors="replace") if isinstance(text, bytes) else text).strip(),
        _arrays.all_to_core(tensors),
        check_max_key(max_key),
        select if selector else None,
    )
