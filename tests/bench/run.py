#!/usr/bin/python3
"""make bench: runs the benchmarks, and writes a table, JSON and a chart to BUILD/bench."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import chart
from samples import BIN, BUILD, ROOT, is_selected
from targets import find_targets

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
CPP_BENCH = [BIN / "pinbell", "run", BIN / "pinbell_bench", "--timeout", "900"]
VM = [ROOT / "scripts/vm", "--kernel", "6.12", "--timeout", "1800", "--soft-roce"]
TORCH, TENSORFLOW = (BUILD / f"frameworks/{name}/bin/python" for name in ("torch", "tensorflow"))
PARTS = {
    "perftest": [[SCRIPT_DIRECTORY / "perftest.py"]],
    "valkey": [[SCRIPT_DIRECTORY / "valkey.py"]],
    "clients": [[SCRIPT_DIRECTORY / "clients.py"]],
    "features": [[*CPP_BENCH, "features"]],
    "sleeping": [[*CPP_BENCH, "blocking"]],
    "scale": [[*CPP_BENCH, "scale"]],
    "crowds": [[*CPP_BENCH, "all_to_all"]],
    "set_up": [[*CPP_BENCH, "setup"]],
    "control": [[*CPP_BENCH, "control_path"]],
    "death": [[*CPP_BENCH, "peer_exit"]],
    "api": [[*CPP_BENCH, "api"], [SCRIPT_DIRECTORY / "native.py"]],
    "tensors": [
        [TORCH, SCRIPT_DIRECTORY / "tensors.py"],
        [TENSORFLOW, SCRIPT_DIRECTORY / "tensors.py"],
    ],
    "groups": [[TORCH, SCRIPT_DIRECTORY / "recovery.py"]],
    "vm": [[*VM, SCRIPT_DIRECTORY / "perftest.py", "--in-vm"], [*VM, *CPP_BENCH, "in_vm"]],
}
Row = dict[str, Any]


def summarize(samples: list[Row]) -> Row:
    """Reduces one row's samples. Each speedup is the median of the per-sample ratios."""
    title, unit = samples[0]["work"], samples[0]["unit"]
    sign = 1 if unit.endswith("/s") else -1
    values = [item["ours"] for item in samples]
    baselines = {
        name: {
            "value": median(item["against"][name] for item in samples),
            "times_as_fast": median(
                (item["ours"] / item["against"][name]) ** sign for item in samples
            ),
        }
        for name in samples[0]["against"]
    }
    applicable = [] if "baseline" in baselines else find_targets(title)
    targets = {str(target): target.is_met(samples, sign) for target in applicable}
    worst = min(values) if sign > 0 else max(values)
    return {
        "work": title,
        "unit": unit,
        "median": median(values),
        "worst": worst,
        "against": baselines,
        "targets": targets,
        "samples": samples,
    }


def run_benchmark(command: list[str | Path]) -> Iterator[Row]:
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("PINBELL_")
    }
    environment |= {"PINBELL_LOG": "off", "PYTHONPATH": str(BUILD / "lib/libpinbell-python")}
    environment |= {"PYTHONDONTWRITEBYTECODE": "1", "TF_CPP_MIN_LOG_LEVEL": "2"}
    if command[0] != VM[0]:
        environment["PINBELL_MODULE"] = "off"
    result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    by_title: dict[str, list[Row]] = {}
    for line in result.stdout.splitlines():
        if line.startswith("{"):
            sample = json.loads(line)
            by_title.setdefault(sample["work"], []).append(sample)
        elif result.returncode != 0:
            print(line, file=sys.stderr)
    yield from (summarize(samples) for title, samples in by_title.items() if is_selected(title))
    result.check_returncode()


def format_number(number: float) -> str:
    return f"{float(f'{number:.3g}'):,g}"


def format_row(row: Row) -> str:
    baselines = (
        f"{name} {format_number(item['value'])} ({item['times_as_fast']:.2f})"
        for name, item in row["against"].items()
    )
    targets = (
        f"{target}: {'met' if is_met else '**missed**'}"
        for target, is_met in row["targets"].items()
    )
    cells = [
        row["work"],
        f"{format_number(row['median'])} {row['unit']}",
        format_number(row["worst"]),
        "; ".join(baselines),
        "; ".join(targets),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"PART is {unknown.pop()!r}; expected one of {', '.join(PARTS)}")
    rows, lines = (
        [],
        ["| Work | Median | Worst | Beside it (times as fast) | Target |", "|---|---|---|---|---|"],
    )
    print(*lines, sep="\n", flush=True)
    for command in (command for part in parts for command in PARTS[part]):
        if not Path(command[0]).exists():
            print(
                f"skipped {command[1].name}: run scripts/test --frameworks first", file=sys.stderr
            )
            continue
        for row in run_benchmark(command):
            rows.append(row)
            lines.append(format_row(row))
            print(lines[-1], flush=True)
    directory = BUILD / "bench"
    directory.mkdir(exist_ok=True)
    (directory / "table.md").write_text("\n".join(lines) + "\n")
    (directory / "figures.json").write_text(json.dumps(rows, indent=1) + "\n")
    speedups = {
        f"{title}, against {baseline}": row["against"][baseline]["times_as_fast"]
        for title, baseline in chart.ROWS
        for row in rows
        if row["work"] == title and baseline in row["against"]
    }
    if speedups:
        (directory / "chart.svg").write_text(chart.draw_chart(speedups))


if __name__ == "__main__":
    main()
