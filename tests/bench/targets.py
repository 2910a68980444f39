"""The performance target of each benchmark row."""

from __future__ import annotations

import re
from statistics import median
from typing import Any, NamedTuple


class Target(NamedTuple):
    """`factor` * `baseline` + `offset`: a lower bound for a rate, and otherwise an upper bound."""

    baseline: str | None = None
    factor: float = 0
    offset: float = 0
    every_sample: bool = False  # if false, only the median must meet the bound

    def get_bound(self, baselines: dict[str, float]) -> float:
        return self.factor * baselines.get(self.baseline, 0) + self.offset

    def is_met(self, samples: list[dict[str, Any]], sign: int) -> bool:
        margins = [sign * (item["ours"] - self.get_bound(item["against"])) for item in samples]
        return (min(margins) if self.every_sample else median(margins)) >= 0

    def __str__(self) -> str:
        term = f"{self.factor:.3g} x {self.baseline}" if self.baseline else ""
        return " + ".join(
            filter(None, [term, f"{self.offset:g}" if self.offset or not term else ""])
        )


CACHE_LINE_BOUND = Target("cache line", 1.3, 40)
TARGETS = {
    "8 B send, one way": [Target("UCX", 1, 15), CACHE_LINE_BOUND],
    "4 KiB send, one way": [Target("UCX", 1 / 1.1)],
    "8 B write, one way, mapped": [CACHE_LINE_BOUND],
    "8 B sends": [Target("UCX", 2)],
    "(8 B writes|atomics), mapped": [Target("UCX", 1)],
    "(64 KiB|1 MiB) sends, mapped": [Target("UCX", 2.5)],
    "(64 KiB|1 MiB) sends, ordinary memory": [Target("UCX", 1.5)],
    "(64 KiB|1 MiB) (writes|reads), mapped": [Target("memcpy", 0.85)],
    "256 MiB writes, mapped": [Target("memcpy", 1.25)],
    "1 MiB (writes|sends), assisted": [Target("copied", 0.5)],
    "8 B sends, posted singly": [Target("UCX", 1.2)],
    "8 B writes(, posted singly)?, ordinary memory": [Target("system calls", 20)],
    "(8 B reads|4 KiB writes), ordinary memory": [Target("system calls", 8)],
    "1 MiB writes, ordinary memory": [Target("memcpy", 0.6)],
    "1 MiB reads, ordinary memory": [Target("memcpy", 0.5)],
    "8 B write, one way, ordinary memory": [Target("process_vm_writev", 1.15)],
    "Valkey .*": [Target("TCP", 1), Target("Unix socket", 1)],
    "8 B send to a sleeper.*": [Target("eventfd", 1.1)],
    "200 sleeping clients.*": [Target("10 clients", 1 / 1.5)],
    "8 B send, multicast": [Target("UD", 1.5)],
    "control path: .*": [Target("few", 2)],
    "8 B send among 10,000.*": [Target("one of each", 1.2)],
    "resident for an idle queue pair": [Target(offset=16)],
    "64 processes.*": [Target("two processes", 0.5)],
    "an idle process's.*": [Target()],
    "open the device.*": [Target(offset=1000)],
    "connect .*": [Target(offset=100)],
    "a peer's death.*": [Target(offset=10, every_sample=True)],
    "immediate post": [Target("ibv_post_send", 1, 10)],
    "post behind a callback.*": [Target(offset=1000)],
    "VM: 8 B .*": [Target("Soft-RoCE", 0.1)],
    "VM: 64 KiB .*": [Target("Soft-RoCE", 3)],
    "VM: register.*": [Target("Soft-RoCE's registration", 3)],
    "Python: first fetch.*": [Target("memcpy", 1 / 0.55)],
    "Python: fetch 1 GiB, warm": [Target("memcpy", 1 / 0.9)],
    "Python: fetch 1 GiB as.*": [Target("Gloo", 1 / 7)],
    "Python: gather.*": [Target("numpy.take", 1 / 1.5)],
    "Python: save 1 GiB.*": [Target("safetensors", 1 / 1.8)],
    "Python: load 1 GiB.*": [Target("safetensors", 1.5)],
    "Python: (save|load) 256 MiB.*": [Target("TensorFlow", 1 / 3)],
    ".* members learn of a death": [Target(offset=10, every_sample=True)],
    ".* members are whole again": [Target("start-up", 1, 50)],
}


def find_targets(title: str) -> list[Target]:
    return next((item for pattern, item in TARGETS.items() if re.fullmatch(pattern, title)), [])
