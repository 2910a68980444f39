"""Time from a killed member's exit until all survivors detect it, and until the group re-forms."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator

from samples import BIN, print_sample

# These print the same fields as member.cpp.
PYTHON_MEMBER = """
import os, signal, time, pinbell
group, detected = pinbell.Group(), 0
while True:
    formed = time.monotonic_ns()
    time.sleep(0.1)
    os.write(1, f"{group.rank} {os.getpid()} {detected} {formed}\\n".encode())
    if group.rank + 1 == group.size:
        signal.pause()
    try:
        group.barrier()
    except pinbell.GroupChanged:
        detected = time.monotonic_ns()
    group.reform()
"""
TORCH_MEMBER = """
import os, signal, time, torch.distributed as group
attempt, rank, size = map(os.environ.get, ("TORCHELASTIC_RESTART_COUNT", "RANK", "WORLD_SIZE"))
store = group.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]))
store = group.PrefixStore(attempt, store)
group.init_process_group("gloo", store=store, rank=int(rank), world_size=int(size))
os.write(1, f"{rank} {os.getpid()} 0 {time.monotonic_ns()}\\n".encode())
signal.pause()
"""


def kill_and_wait(pid: int) -> int:
    pidfd = os.pidfd_open(pid)
    os.kill(pid, signal.SIGKILL)
    select.select([pidfd], [], [])
    exit_ns = time.monotonic_ns()
    os.close(pidfd)
    return exit_ns


def measure_recoveries(
    command: list[str], size: int, kill_count: int
) -> Iterator[tuple[float, float]]:
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, **pipes) as job:

        def read_reports() -> list[list[int]]:
            return sorted([*map(int, job.stdout.readline().split())] for _ in range(size))

        try:
            _, pids, _, _ = zip(*read_reports())
            for _ in range(kill_count):
                time.sleep(0.05)
                exit_ns = kill_and_wait(pids[-1])
                _, pids, detected_ns, formed_ns = zip(*read_reports())
                yield (max(detected_ns) - exit_ns) / 1e6, (max(formed_ns) - exit_ns) / 1e6
        finally:
            job.terminate()


def measure_startup_ms(command: list[str]) -> float:
    start = time.monotonic()
    subprocess.run(command, stderr=subprocess.DEVNULL)
    return 1000 * (time.monotonic() - start)


def main() -> None:
    members = {
        "C++": [BIN / "pinbell_bench_member"],
        "Python": [sys.executable, "-c", PYTHON_MEMBER],
    }
    for name, member in members.items():
        for size in (4, 64):
            launch = [BIN / "pinbell", "launch", f"-n{size}", "--max-failures=99"]
            for detected, formed in measure_recoveries([*launch, *member], size, 20):
                print_sample(f"{size} {name} members learn of a death", "ms", detected)
                # Without a launcher the member exits at the point where it would join.
                print_sample(
                    f"{size} {name} members are whole again",
                    "ms",
                    formed,
                    {"start-up": measure_startup_ms(member)},
                )
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4"]
    torchrun += ["--master-addr=127.0.0.1", "--max-restarts=99", "--no-python"]
    for _, formed in measure_recoveries([*torchrun, sys.executable, "-c", TORCH_MEMBER], 4, 5):
        print_sample("torchrun's 4 workers are whole again", "ms", formed)


if __name__ == "__main__":
    # Real-time priority, so that the exit is timestamped without scheduling delay.
    with contextlib.suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(1))
    main()
