#!/usr/bin/python3
"""Trains the embedding example twice, once under twenty seeded kills, and compares the runs.

tests/group/kills.py BUILD SEED STEPS [OPTION OF LAUNCH]...
"""

from __future__ import annotations

import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

MEMBERS, KILLS, STEPS_PER_CHECKPOINT = 4, 20, 10


class Report(NamedTuple):
    rank: int
    pid: int
    activity: str
    step: int


class Run:
    def __init__(self, build: Path, checkpoint: Path, steps: int, options: list[str]) -> None:
        launch = [build / "bin/pinbell", "launch", f"-n{MEMBERS}", f"--max-failures={KILLS}"]
        program = [build / "bin/pinbell_example_embedding", checkpoint, str(steps)]
        # A small pipe keeps the members from running far ahead of what has been read.
        command = [*launch, *options, *program]
        self.launcher = subprocess.Popen(command, stdout=subprocess.PIPE, pipesize=4096)
        self.output = self.launcher.stdout.fileno()
        self.reports: list[Report] = []
        self.last: dict[int, Report] = {}  # by rank

    def read(self, wait: bool = True) -> bool:
        os.set_blocking(self.output, wait)
        try:
            text = os.read(self.output, 1 << 20).decode()
        except BlockingIOError:
            return True
        for rank, pid, activity, step in re.findall(r"rank (\d+) pid (\d+) (\w+) (\d+)\n", text):
            self.reports.append(Report(int(rank), int(pid), activity, int(step)))
            self.last[int(rank)] = self.reports[-1]
        return text != ""

    def finish(self) -> None:
        while self.read():
            pass
        assert self.launcher.wait() == 0

    def kill_while(self, rank: int, activity: str, first_step: int, excluded_pids: set[int]) -> int:
        """Kills `rank` during `activity`. SIGSTOP first ensures that it has not moved on."""
        while True:
            assert self.read(), f"the run ended before rank {rank} reported {activity}"
            report = self.last.get(rank)
            if not report or report.pid in excluded_pids or report.step < first_step:
                continue
            if activity not in (report.activity, "any"):
                continue
            stop_process(report.pid)
            self.read(wait=False)
            if activity in (self.last[rank].activity, "any"):
                os.kill(report.pid, signal.SIGKILL)
                return report.pid
            os.kill(report.pid, signal.SIGCONT)


def stop_process(pid: int) -> None:
    os.kill(pid, signal.SIGSTOP)
    while Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0] != "T":
        time.sleep(0.001)


def count_repeated_steps(reports: list[Report]) -> int:
    """Asserts that only a new coordinator repeats steps, and only since the last checkpoint."""
    repeated, saved, last = 0, 0, None
    for report in (entry for entry in reports if entry.rank == 0):
        if last and report.pid == last.pid:
            assert report.step >= last.step
        elif last:
            assert saved <= report.step
            assert last.step - report.step <= STEPS_PER_CHECKPOINT
            repeated += last.step - report.step
        saved, last = report.step if report.activity == "saved" else saved, report
    return repeated


def main(build: Path, seed: int, steps: int, options: list[str], directory: Path) -> None:
    Run(build, directory / "baseline", steps, options).finish()
    rng = random.Random(seed)
    plan = [(0, "saving"), (0, "publishing"), (0, "any")] * 3
    plan += [(rng.randrange(1, MEMBERS), "publishing") for _ in range(6)]
    plan += [(rng.randrange(1, MEMBERS), "any") for _ in range(KILLS - len(plan))]
    rng.shuffle(plan)

    run, killed = Run(build, directory / "with_kills", steps, options), set()
    try:
        for index, (rank, activity) in enumerate(plan):
            first_step = int((index + rng.random()) / KILLS * steps / 3)
            killed.add(run.kill_while(rank, activity, first_step, killed))
        run.finish()
    finally:
        run.launcher.terminate()

    assert (directory / "with_kills").read_bytes() == (directory / "baseline").read_bytes()
    process_counts = Counter(rank for rank, _ in {(entry.rank, entry.pid) for entry in run.reports})
    assert process_counts == Counter([*range(MEMBERS), *(rank for rank, _ in plan)]), (
        "unexpected restart"
    )
    assert sorted(os.listdir(directory)) == ["baseline", "with_kills"]
    repeated = count_repeated_steps(run.reports)
    print(f"{len(killed)} kills, {repeated} of {steps} steps repeated, and the same checkpoint")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        build, seed, steps, *options = sys.argv[1:]
        main(Path(build).resolve(), int(seed), int(steps), options, Path(scratch))
