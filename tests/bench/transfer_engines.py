"""Times one-sided transfers of host memory between two processes, with NIXL or Mooncake.

    transfer_engines.py nixl|mooncake-rdma|mooncake-tcp write|read BLOCK_BYTES BLOCK_COUNT

Prints the microseconds for one batch of blocks. UCX_TLS selects NIXL's transport.
"""

from __future__ import annotations

import ctypes
import importlib
import json
import mmap
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from statistics import median

Blocks = list[tuple[int, int, int]]  # local address, remote address, length


class Nixl:
    def __init__(self, address: int, length: int) -> None:
        self.agent = importlib.import_module("nixl_cu12._api").nixl_agent(str(os.getpid()))
        self.agent.register_memory([(address, length, 0, "")], "DRAM")
        self.identity = self.agent.get_agent_metadata()

    def prepare_transfer(self, peer: bytes | str, verb: str, blocks: Blocks) -> Callable[[], None]:
        local, remote = (
            self.agent.get_xfer_descs([(block[side], block[2], 0) for block in blocks], "DRAM")
            for side in (0, 1)
        )
        peer_name = self.agent.add_remote_agent(peer)
        handle = self.agent.initialize_xfer(verb.upper(), local, remote, peer_name)

        def transfer() -> None:
            state = self.agent.transfer(handle)
            while state == "PROC":
                state = self.agent.check_xfer_state(handle)
            assert state == "DONE", state

        return transfer


class Mooncake:
    def __init__(self, address: int, length: int, protocol: str) -> None:
        self.engine = importlib.import_module("mooncake.engine").TransferEngine()
        device = "pinbell0" if protocol == "rdma" else ""
        # Without a topology file Mooncake finds no device, and silently uses TCP.
        with tempfile.NamedTemporaryFile("w") as topology:
            print(json.dumps({"cpu:0": [[device], []]}), file=topology, flush=True)
            if device:
                os.environ["MC_CUSTOM_TOPO_JSON"] = topology.name
            assert self.engine.initialize("127.0.0.1", "P2PHANDSHAKE", protocol, device) == 0
        assert self.engine.register_memory(address, length) == 0
        self.identity = f"127.0.0.1:{self.engine.get_rpc_port()}"

    def prepare_transfer(self, peer: bytes | str, verb: str, blocks: Blocks) -> Callable[[], None]:
        submit = getattr(self.engine, f"batch_transfer_sync_{verb}")
        columns = [list(column) for column in zip(*blocks, strict=True)]

        def transfer() -> None:
            assert submit(peer, *columns) == 0

        return transfer


def open_engine(name: str, memory: mmap.mmap) -> tuple[Nixl | Mooncake, int]:
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    if name == "nixl":
        return Nixl(address, len(memory)), address
    return Mooncake(address, len(memory), name.removeprefix("mooncake-")), address


def allocate_memory(length: int, fill: bytes) -> mmap.mmap:
    memory = mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE)
    memory.write(fill * length)
    return memory


def serve_target(name: str, length: int, initiator: Connection) -> None:
    memory = allocate_memory(length, b"t")
    engine, address = open_engine(name, memory)
    initiator.send((engine.identity, address))
    initiator.recv()
    initiator.send(memory[:1])
    os._exit(0)


def main(name: str, verb: str, block_bytes: int, block_count: int) -> None:
    stride = 2 * block_bytes  # so that no engine merges the blocks
    connection, target_end = multiprocessing.Pipe()
    arguments = (name, stride * block_count, target_end)
    multiprocessing.Process(target=serve_target, args=arguments, daemon=True).start()
    target_end.close()
    memory = allocate_memory(stride * block_count, b"i")
    engine, address = open_engine(name, memory)
    peer, peer_address = connection.recv()
    offsets = range(0, len(memory), stride)
    blocks = [(address + offset, peer_address + offset, block_bytes) for offset in offsets]
    transfer = engine.prepare_transfer(peer, verb, blocks)
    transfer()
    durations_us, end = [], time.monotonic() + 0.5
    while (start := time.monotonic()) < end:
        transfer()
        durations_us.append((time.monotonic() - start) * 1e6)
    connection.send(None)
    assert connection.recv() == memory[:1]
    print(f"result {median(durations_us)}", flush=True)
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
