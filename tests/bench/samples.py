"""Samples, which each benchmark prints as one JSON object per line for run.py to summarize."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("BUILD", "build")
BIN = BUILD / "bin"
BASELINE = ROOT / os.environ["BASELINE"] if os.environ.get("BASELINE") else None
ROUNDS = int(os.environ.get("ROUNDS") or 7)
Measure = Callable[[], float]


def is_selected(title: str) -> bool:
    return re.search(os.environ.get("ONLY", ""), title) is not None


def print_sample(
    title: str, unit: str, value: float, baselines: dict[str, float] | None = None
) -> None:
    print(
        json.dumps({"work": title, "unit": unit, "ours": value, "against": baselines or {}}),
        flush=True,
    )


def compare(
    title: str, unit: str, measure_pinbell: Measure, baselines: dict[str, Measure], rounds: int
) -> None:
    """Pairs each run with the mean of each baseline's runs immediately before and after it."""
    if not is_selected(title):
        return
    before = {name: measure() for name, measure in baselines.items()}
    for _ in range(rounds):
        result = measure_pinbell()
        after = {name: measure() for name, measure in baselines.items()}
        print_sample(
            title, unit, result, {name: (before[name] + after[name]) / 2 for name in baselines}
        )
        before = after
