#!/usr/bin/python3
"""Compares perftest on pinbell0 with UCX and the hardware limits, or with Soft-RoCE in the VM."""

from __future__ import annotations

import sys
from functools import partial

import samples
from programs import CLIENT_CPU, SERVER_CPU, measure_build, run_limit, run_perftest, run_ucx
from samples import BASELINE, ROUNDS, Measure

KIB, MIB = 1 << 10, 1 << 20


def compare(
    title: str, unit: str, measure: Measure, baselines: dict[str, Measure], rounds: int
) -> None:
    if BASELINE:
        baselines = {"baseline": partial(measure_build, measure, BASELINE)}
    samples.compare(title, unit, measure, baselines, rounds)


def format_size(size: int) -> str:
    units = (("MiB", MIB), ("KiB", KIB), ("B", 1))
    return next(f"{size // unit:,} {name}" for name, unit in units if size % unit == 0)


def to_gb_per_s(size: int, rate: Measure) -> Measure:
    return lambda: rate() * size / 1000


def measure_latencies() -> None:
    cache_line = {"cache line": partial(run_limit, "trip", CLIENT_CPU, SERVER_CPU)}
    for size in 8, 1000, 4 * KIB:
        measure, baseline = (
            partial(run_perftest, "ib_send_lat", size, 50_000),
            partial(run_ucx, "tag_lat", size, 100_000),
        )
        bare_loop = {"bare loop": partial(run_limit, "bounce", CLIENT_CPU, SERVER_CPU, str(size))}
        limits = cache_line if size == 8 else bare_loop
        compare(
            f"{format_size(size)} send, one way", "ns", measure, {"UCX": baseline, **limits}, ROUNDS
        )
    measure = partial(run_perftest, "ib_write_lat", 8, 50_000, paths="mapped")
    compare("8 B write, one way, mapped", "ns", measure, cache_line, ROUNDS)


def measure_message_rates() -> None:
    count = 3_200_000
    for title, program, paths, test in (
        ("8 B sends", "ib_send_bw", "", "tag_bw"),
        ("8 B writes, mapped", "ib_write_bw", "mapped", "ucp_put_bw"),
        ("atomics, mapped", "ib_atomic_bw", "mapped", "ucp_fadd"),
    ):
        measure = partial(run_perftest, program, 8, count, "-l", "32", paths=paths)
        compare(title, "M/s", measure, {"UCX": partial(run_ucx, test, 8, count)}, ROUNDS)
    measure, baseline = (
        partial(run_perftest, "ib_send_bw", 8, count),
        partial(run_ucx, "tag_bw", 8, count),
    )
    compare("8 B sends, posted singly", "M/s", measure, {"UCX": baseline}, ROUNDS)


def measure_bandwidths() -> None:
    def make_stream_measure(verb: str, size: int, paths: str) -> Measure:
        count = max((4 << 30) // size, 120)  # to amortize the first page faults
        return to_gb_per_s(size, partial(run_perftest, f"ib_{verb}_bw", size, count, paths=paths))

    def make_memcpy_baseline(size: int) -> dict[str, Measure]:
        return {"memcpy": partial(run_limit, "memcpy", str(size))}

    for size in 64 * KIB, 300_007, MIB:
        baselines = {
            "UCX": to_gb_per_s(size, partial(run_ucx, "tag_bw", size, (2 << 30) // size)),
            **make_memcpy_baseline(size),
        }
        for memory, paths in ("mapped", "mapped"), ("ordinary memory", ""):
            compare(
                f"{format_size(size)} sends, {memory}",
                "GB/s",
                make_stream_measure("send", size, paths),
                baselines,
                ROUNDS,
            )
    for verb in "write", "read":
        for size in 64 * KIB, MIB, 256 * MIB:
            compare(
                f"{format_size(size)} {verb}s, mapped",
                "GB/s",
                make_stream_measure(verb, size, "mapped"),
                make_memcpy_baseline(size),
                ROUNDS,
            )
    for verb in "write", "send":
        copied = {"copied": make_stream_measure(verb, MIB, "copied")}
        compare(
            f"1 MiB {verb}s, assisted",
            "GB/s",
            make_stream_measure(verb, MIB, "assisted"),
            copied,
            ROUNDS,
        )


def measure_ordinary_memory() -> None:
    """The baseline "system calls" is pinbell with one process_vm_writev for each request."""
    for title, program, size, options in (
        ("8 B writes", "ib_write_bw", 8, ["-l", "32"]),
        ("8 B writes, posted singly", "ib_write_bw", 8, []),
        ("8 B reads", "ib_read_bw", 8, []),
        ("1,001 B writes", "ib_write_bw", 1001, []),
        ("4 KiB writes", "ib_write_bw", 4 * KIB, []),
        ("4 KiB reads", "ib_read_bw", 4 * KIB, []),
    ):
        measure = partial(run_perftest, program, size, 1_600_000, *options)
        baseline = partial(run_perftest, program, size, 96_000, *options, paths="copied")
        compare(f"{title}, ordinary memory", "M/s", measure, {"system calls": baseline}, ROUNDS)
    for verb in "write", "read":
        for size in 64 * KIB, MIB:
            rate = partial(run_perftest, f"ib_{verb}_bw", size, (4 << 30) // size)
            title = f"{format_size(size)} {verb}s, ordinary memory"
            memcpy: dict[str, Measure] = {"memcpy": partial(run_limit, "memcpy", str(size))}
            compare(title, "GB/s", to_gb_per_s(size, rate), memcpy, ROUNDS)
    bare_loops: dict[str, Measure] = {
        name: partial(run_limit, "write", CLIENT_CPU, SERVER_CPU, page_count)
        for name, page_count in (("process_vm_writev", "1"), ("with a canary page", "2"))
    }
    measure = partial(run_perftest, "ib_write_lat", 8, 20_000)
    compare("8 B write, one way, ordinary memory", "ns", measure, bare_loops, ROUNDS)


def compare_with_soft_roce() -> None:
    for verb in "send", "write", "read":
        for title, unit, kind, size, count in (
            (f"8 B {verb}", "ns", "lat", 8, 2000),
            (f"64 KiB {verb}s", "GB/s", "bw", 64 * KIB, 1000),
        ):
            measure = partial(run_perftest, f"ib_{verb}_{kind}", size, count)
            both = [measure, partial(measure, "-d", "rxe0", "-x", "1")]
            measure, baseline = (
                both if kind == "lat" else [to_gb_per_s(size, item) for item in both]
            )
            compare(f"VM: {title}", unit, measure, {"Soft-RoCE": baseline}, min(ROUNDS, 3))


if __name__ == "__main__":
    for part in (
        [compare_with_soft_roce]
        if sys.argv[1:] == ["--in-vm"]
        else [measure_latencies, measure_message_rates, measure_bandwidths, measure_ordinary_memory]
    ):
        part()
