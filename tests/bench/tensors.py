"""The Python tensor API, compared with PyTorch and safetensors, or else with TensorFlow."""

from __future__ import annotations

import importlib.util
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import numpy as np
from samples import print_sample

import pinbell

GIB = 1 << 30
ROW_BYTES = 512
Action = Callable[[], object]


def measure_ms(action: Action) -> float:
    start = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - start)


def compare(
    name: str,
    action: Action,
    baseline_name: str,
    baseline: Action,
    rounds: int = 7,
    before: Action = tuple,
) -> None:
    for is_warm in [False] + [True] * rounds:
        before()
        elapsed_ms, baseline_ms = measure_ms(action), measure_ms(baseline)
        if is_warm:
            print_sample(f"Python: {name}", "ms", elapsed_ms, {baseline_name: baseline_ms})


def make_weights(count: int, total_bytes: int = GIB) -> dict[str, np.ndarray]:
    shape = (total_bytes // count // ROW_BYTES, ROW_BYTES // 4)
    return {
        f"layer.{index}.weight": np.full(shape, index + 1, np.float32) for index in range(count)
    }


def broadcast(tensors: dict[str, np.ndarray]) -> None:
    import torch

    for value in tensors.values():
        torch.distributed.broadcast(torch.from_numpy(value), 0)


def join_gloo(store: str, rank: int) -> None:
    import torch

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)


def serve(parent: Connection, store: str) -> None:
    join_gloo(store, 0)
    tensors = {}
    with pinbell.Server() as server:
        while (count := parent.recv()) is not None:
            if count == 0:
                broadcast(tensors)
                continue
            tensors = make_weights(count)
            server.publish(tensors)
            parent.send(server.served_at)


def measure_fetches(directory: str) -> None:
    context = multiprocessing.get_context("spawn")
    server, child_connection = context.Pipe()
    context.Process(target=serve, args=[child_connection, f"{directory}/store"]).start()
    join_gloo(f"{directory}/store", 1)

    server.send(1)
    served_at = server.recv()
    out, (table,) = make_weights(1), make_weights(1).values()
    ((name, target),) = out.items()
    clients = []

    def memcpy() -> None:
        np.copyto(target, table)

    def fetch() -> None:
        clients[-1].fetch_into(out)

    compare(
        "first fetch of 1 GiB",
        fetch,
        "memcpy",
        memcpy,
        before=lambda: clients.append(pinbell.Client(served_at)),
    )
    compare("fetch 1 GiB, warm", fetch, "memcpy", memcpy)
    keys, random = np.empty((2, 4096), np.int64), np.random.default_rng(1)
    compare(
        "gather 4,096 rows of 512 B",
        lambda: clients[-1].gather(keys[0], name),
        "numpy.take",
        lambda: table.take(keys[1], 0),
        301,
        lambda: np.copyto(keys, random.integers(len(table), size=keys.shape)),
    )

    server.send(2000)
    server.recv()
    out = make_weights(2000)
    compare(
        "fetch 1 GiB as 2,000 tensors",
        fetch,
        "Gloo",
        lambda: (server.send(0), broadcast(out)),
    )
    server.send(None)


def fsync_path(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def compare_with_safetensors(directory: str) -> None:
    import safetensors.numpy
    import safetensors.torch
    import torch

    tensors, pinbell_path, baseline_path = (
        make_weights(8),
        f"{directory}/pinbell",
        f"{directory}/baseline",
    )

    def remove_both() -> None:
        for path in filter(os.path.exists, (pinbell_path, baseline_path)):
            os.unlink(path)
        os.sync()

    def load_baseline() -> None:
        for name, value in safetensors.torch.load_file(baseline_path).items():
            torch.from_numpy(tensors[name]).copy_(value)

    compare(
        "save 1 GiB, with fsync",
        lambda: pinbell.save(tensors, pinbell_path),
        "safetensors",
        lambda: (safetensors.numpy.save_file(tensors, baseline_path), fsync_path(baseline_path)),
        before=remove_both,
    )
    compare(
        "load 1 GiB, verified",
        lambda: pinbell.Reader(pinbell_path).load_into(tensors),
        "safetensors",
        load_baseline,
    )


def compare_with_tensorflow(directory: str) -> None:
    import tensorflow as tf

    tensors, pinbell_path, baseline_path = (
        make_weights(4, GIB // 4),
        f"{directory}/pinbell",
        f"{directory}/baseline",
    )
    constants = [tf.constant(value) for value in tensors.values()]

    def load_baseline() -> object:
        reader = tf.train.load_checkpoint(baseline_path)
        return [reader.get_tensor(name) for name in tensors]

    compare(
        "save 256 MiB, with fsync",
        lambda: pinbell.save(tensors, pinbell_path, format="tensorflow"),
        "TensorFlow",
        lambda: (
            tf.raw_ops.Save(filename=baseline_path, tensor_names=list(tensors), data=constants),
            fsync_path(baseline_path),
        ),
    )
    compare("load 256 MiB", lambda: pinbell.load(pinbell_path), "TensorFlow", load_baseline)


if __name__ == "__main__":
    has_torch = importlib.util.find_spec("torch")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for part in (
            (measure_fetches, compare_with_safetensors) if has_torch else (compare_with_tensorflow,)
        ):
            part(temporary_directory)
