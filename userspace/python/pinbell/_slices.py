"""Publishing tensors, and fetching them from other processes."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from pinbell import _arrays, _core
from pinbell._arrays import Array, Framework, Spec
from pinbell._checkpoints import Format
from pinbell._targets import prepare_targets

Selector = Callable[[Mapping[str, Array], int], Mapping[str, Array]]


class Snapshot(dict[str, Array]):
    """Tensors by name, all of one version."""

    version: int

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickles like a state_dict, since torch.load rejects other classes.
        return OrderedDict, (), vars(self), None, iter(self.items())


class Draft(Mapping[str, Array]):
    """Arrays allocated in a server's buffer, which the caller fills and publishes with no copy."""

    def __init__(self, draft: _core.Draft, framework: Framework) -> None:
        self._draft = draft
        self._arrays = _arrays.from_core(draft.tensors(), framework)

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


def check_max_key(max_key: int) -> int:
    if not 0 <= operator.index(max_key) < 2**63:
        raise ValueError(f"max_key is {max_key}; expected 0 to 2**63 - 1")
    return operator.index(max_key)


class Server:
    """Serves tensors until withdraw(), the end of its `with` block, or garbage collection."""

    def __init__(self, *, device: str = "", address: str = "0") -> None:
        self._server = _core.Server(device, address)
        self.served_at: str = self._server.served_at

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *exception: object) -> None:
        self.withdraw()

    def publish(
        self,
        tensors: Mapping[str, Array],
        max_key: int | None = None,
        selector: Selector | None = None,
    ) -> int:
        """Copies `tensors`, or publishes a Draft in place, and returns the new version number."""
        max_key = None if max_key is None else check_max_key(max_key)
        select = (lambda key: _arrays.all_to_core(selector(tensors, key))) if selector else None
        if isinstance(tensors, Draft):
            return self._server.publish_draft(tensors._draft, max_key, select)
        return self._server.publish(_arrays.all_to_core(tensors), max_key, select)

    def allocate(self, like: Mapping[str, Any], *, framework: Framework = "numpy") -> Draft:
        """Returns an uninitialized Draft with the dtypes and shapes of `like`: arrays or Specs."""
        specs = {name: _arrays.make_spec(spec.dtype, spec.shape) for name, spec in like.items()}
        return Draft(self._server.allocate(specs), _arrays.check_framework(framework))

    def withdraw(self) -> None:
        self._server.withdraw()


def _to_key_tensor(keys: Array) -> _core.Tensor:
    if _arrays.is_torch(keys):
        keys = keys.detach().cpu()
    array = np.asarray(keys if hasattr(keys, "__array__") else list(keys))
    if array.ndim != 1 or (array.size != 0 and array.dtype.kind not in "iu"):
        raise ValueError(f"keys is {array.dtype}{list(array.shape)}; expected a list of integers")
    return _arrays.to_core(np.ascontiguousarray(array, np.int64))


class Client:
    """Each call reads one consistent version, or raises Unavailable after a disconnection."""

    def __init__(self, served_at: str, *, framework: Framework = "numpy", device: str = "") -> None:
        self._framework = _arrays.check_framework(framework)
        self._client = _core.Client(served_at, device or "")

    def _convert(self, fetched: _core.Snapshot) -> Snapshot:
        snapshot = Snapshot(_arrays.from_core(fetched.tensors(), self._framework))
        snapshot.version = fetched.version
        return snapshot

    def version(self) -> int:
        """Returns the latest version number, or 0 before the first publish()."""
        return self._client.version()

    def specs(self) -> dict[str, Spec]:
        return _arrays.specs_from_core(self._client.specs())

    def fetch(self, names: str | Iterable[str] | None = None) -> Snapshot:
        return self._convert(self._client.fetch(_arrays.to_name_list(names)))

    def fetch_into(self, out: Mapping[str, Array]) -> int:
        """Reads into `out`, such as a state_dict, and returns the version number."""
        with prepare_targets(out) as targets:
            return self._client.fetch_into(targets)

    def view(self, names: str | Iterable[str] | None = None) -> Snapshot:
        """Maps the tensors: NumPy arrays are read-only, and PyTorch tensors copy-on-write."""
        snapshot = self._convert(self._client.view(_arrays.to_name_list(names)))
        if self._framework == "numpy":
            for array in snapshot.values():
                array.flags.writeable = False
        return snapshot

    def gather(self, keys: Array, names: str | Iterable[str] | None = None) -> Snapshot:
        """Returns the rows `keys` of each tensor, stacked in the order of `keys`."""
        return self._convert(self._client.gather(_to_key_tensor(keys), _arrays.to_name_list(names)))

    def slices(self, keys: Array) -> list[Snapshot]:
        return [self._convert(fetched) for fetched in self._client.slices(_to_key_tensor(keys))]

    def slice_checkpoints(self, keys: Array, format: Format = "safetensors") -> list[bytes]:
        return self._client.slice_checkpoints(_to_key_tensor(keys), format)
