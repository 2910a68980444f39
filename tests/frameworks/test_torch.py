"""Against real PyTorch and the real safetensors library."""

from __future__ import annotations

import json
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from tensor_samples import FIXTURES, NUMPY_DTYPES, make_pattern_bytes, make_samples

import pinbell

NARROW = (
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float4_e2m1fn_x2",
)


def make_all_dtypes() -> dict[str, torch.Tensor]:
    narrow = {
        name: torch.from_numpy(make_pattern_bytes(256)).view(getattr(torch, name)).view(4, -1)
        for name in NARROW
    }
    return {
        **{name: torch.from_numpy(value) for name, value in make_samples(NUMPY_DTYPES).items()},
        **narrow,
    }


def to_comparable(tensor: torch.Tensor) -> tuple[object, ...]:
    flat = tensor.detach().cpu().resolve_conj().reshape(-1).contiguous()
    return (
        tensor.dtype,
        tensor.shape,
        flat.view(torch.uint8).numpy().tobytes() if len(flat) else b"",
    )


def assert_tensors_equal(
    actual: dict[str, torch.Tensor], expected: dict[str, torch.Tensor]
) -> None:
    assert sorted(actual) == sorted(expected)
    for name in expected:
        assert to_comparable(actual[name]) == to_comparable(expected[name]), name


def make_model(seed: int, device: str = "cpu") -> torch.nn.Module:
    torch.manual_seed(seed)
    layers = torch.nn.Sequential(
        torch.nn.Embedding(50, 8),
        torch.nn.Conv2d(3, 4, 2),
        torch.nn.BatchNorm1d(8),
        torch.nn.Linear(8, 50),
    )
    layers[3].weight = layers[0].weight
    return layers.to(device, torch.bfloat16, memory_format=torch.channels_last)


def test_framework_reads_pinbell_checkpoint(tmp_path: Path) -> None:
    pinbell.save(make_all_dtypes(), tmp_path / "ours", metadata={"format": "pt"})
    assert_tensors_equal(safetensors.torch.load_file(tmp_path / "ours"), make_all_dtypes())
    with safetensors.safe_open(tmp_path / "ours", "pt") as file:
        assert file.metadata()["format"] == "pt"


def test_pinbell_reads_framework_checkpoint(tmp_path: Path) -> None:
    safetensors.torch.save_file(make_all_dtypes(), tmp_path / "theirs")
    for path in tmp_path / "theirs", FIXTURES / "by-safetensors.safetensors":
        assert_tensors_equal(pinbell.load(path, framework="torch"), make_all_dtypes())
    weights = pinbell.Reader(tmp_path / "theirs").load("bfloat16")["bfloat16"]
    assert (weights.dtype, weights.tobytes()) == (
        ml_dtypes.bfloat16,
        make_pattern_bytes(256).tobytes(),
    )


@pytest.mark.parametrize("dtype", ["F6_E2M3", "F6_E3M2"])
def test_f6_dtypes_round_trip(dtype: str) -> None:
    header = json.dumps({"w": {"dtype": dtype, "shape": [2, 4], "data_offsets": [0, 6]}}).encode()
    file = struct.pack("<Q", len(header)) + header + b"abcdef"
    builder = pinbell._core.Builder("safetensors")
    builder.add("w", pinbell.Reader(file)._reader.load(None)["w"])
    assert safetensors.deserialize(builder.build()) == safetensors.deserialize(file)


def test_checksums_stay_valid_after_safetensors_rewrites_the_file(tmp_path: Path) -> None:
    pinbell.save(make_all_dtypes(), tmp_path / "ours")
    with safetensors.safe_open(tmp_path / "ours", "pt") as file:
        safetensors.torch.save_file(make_all_dtypes(), tmp_path / "again", file.metadata())
    assert pinbell.Reader(tmp_path / "again").has_checksums
    assert_tensors_equal(pinbell.load(tmp_path / "again", framework="torch"), make_all_dtypes())


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_state_dict_round_trip(device: str, tmp_path: Path) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    state = make_model(1, device).state_dict(keep_vars=True)
    assert state["0.weight"].requires_grad
    assert not state["1.weight"].is_contiguous()
    loaded, fetched = make_model(2, device), make_model(3, device)
    pinbell.save(state, tmp_path / "model")
    pinbell.Reader(tmp_path / "model").load_into(loaded.state_dict(keep_vars=True))
    with pinbell.Server() as server:
        server.publish(state)
        pinbell.Client(server.served_at).fetch_into(fetched.state_dict())
    for other in loaded, fetched:
        assert_tensors_equal(other.state_dict(), state)


def test_conjugate_is_resolved_and_sparse_or_meta_is_rejected(tmp_path: Path) -> None:
    conjugate = torch.tensor([1 + 2j]).conj()
    pinbell.save({"w": conjugate}, tmp_path / "w")
    assert pinbell.load(tmp_path / "w")["w"].tolist() == [1 - 2j]
    for tensor in torch.eye(2).to_sparse(), torch.empty(2, device="meta"):
        with pytest.raises(ValueError, match="'w': a sparse, nested or meta"):
            pinbell.save({"w": tensor}, tmp_path / "w")


def test_meta_targets_and_freed_storage_are_rejected(tmp_path: Path) -> None:
    pinbell.save({"w": torch.ones(2)}, tmp_path / "w")
    reader, shard = pinbell.Reader(tmp_path / "w"), torch.ones(8)[4::2]
    shard.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="'w': a sparse, nested or meta"):
        reader.load_into({"w": torch.empty(2, device="meta")})
    with pytest.raises(ValueError, match="'w': the tensor's storage has been freed"):
        reader.load_into({"w": shard})
    with pytest.raises(ValueError, match="'w': the tensor's storage has been freed"):
        pinbell.save({"w": shard}, tmp_path / "w")


def test_default_device_is_ignored(tmp_path: Path) -> None:
    expected, strided = {"w": torch.ones(2), "none": torch.ones(0)}, torch.zeros(4)[::2]
    pinbell.save(expected, tmp_path / "w")
    with torch.device("meta"):
        pinbell.Reader(tmp_path / "w").load_into({"w": strided})
        loaded = pinbell.load(tmp_path / "w", framework="torch")
    assert_tensors_equal({**loaded, "w": strided}, expected)


def test_autograd_detects_load_into(tmp_path: Path) -> None:
    weight = torch.ones(2, requires_grad=True)
    loss = (weight * weight).sum()
    pinbell.save({"w": torch.zeros(2)}, tmp_path / "w")
    pinbell.Reader(tmp_path / "w").load_into({"w": weight})
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_torch_loads_a_fetch_that_it_saved(tmp_path: Path) -> None:
    with pinbell.Server() as server:
        server.publish({"w": torch.ones(2)})
        torch.save(pinbell.Client(server.served_at, framework="torch").fetch(), tmp_path / "w")
    loaded = torch.load(tmp_path / "w", weights_only=True)
    assert (loaded["w"].tolist(), loaded.version) == ([1, 1], 1)


def test_view_is_copy_on_write() -> None:
    with pinbell.Server() as server:
        server.publish(make_all_dtypes())
        client = pinbell.Client(server.served_at, framework="torch")
        client.view()["int32"].zero_()
        assert_tensors_equal(client.view(), make_all_dtypes())
        assert_tensors_equal(client.fetch(), make_all_dtypes())
        assert_tensors_equal(
            client.gather(torch.tensor([3, 0]), "bfloat16"),
            {"bfloat16": make_all_dtypes()["bfloat16"][[3, 0]]},
        )


def test_draft_is_writable_by_torch() -> None:
    with pinbell.Server() as server:
        draft = server.allocate({"w": torch.empty(3, dtype=torch.bfloat16)}, framework="torch")
        torch.add(torch.ones(3, dtype=torch.bfloat16), 1, out=draft["w"])
        server.publish(draft)
        assert pinbell.Client(server.served_at).fetch()["w"].astype(np.float32).tolist() == [2] * 3
