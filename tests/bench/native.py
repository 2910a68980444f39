#!/usr/bin/python3
"""The native API on each path, at unaligned and out-of-cache sizes, with the validation tools."""

from __future__ import annotations

import json
import os
import subprocess

from samples import BIN, print_sample

PATHS = {
    "mapped": ("library", "mapped"),
    "copied": ("ordinary", "copied"),
    "assisted": ("ordinary", "assisted"),
}
TOOLS = {
    "pinbell_copybw": ("memcpy", "5001,777777,100000007"),
    "pinbell_copylat": ("cache line", "13,3001"),
}

if __name__ == "__main__":
    for tool, (baseline_name, sizes) in TOOLS.items():
        for path, (memory, paths) in PATHS.items():
            command = [BIN / tool, "--json", "--offset=3", f"--size={sizes}", f"--memory={memory}"]
            report = json.loads(
                subprocess.check_output(command, env=os.environ | {"PINBELL_PATHS": paths})
            )
            for row in (item for item in report["results"] if item["receiver_reads"]):
                for verb in "write", "read", "send":
                    title = f"API: {row['size_bytes']:,} B {verb}, {path}, receiver reads"
                    print_sample(
                        title, report["unit"], row[verb]["value"], {baseline_name: row["baseline"]}
                    )
