#!/usr/bin/env python3
"""Measures Plait beside its baselines and prints a Markdown table. It needs root, for the rails."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
import time
from pathlib import Path

# In place of bench/ itself, whose folder nixl would pass for the package of that name.
sys.path[0] = str(Path(__file__).resolve().parent.parent)

from bench.harness import ROOT, report  # noqa: E402

SUITES = sorted(path.parent.name for path in ROOT.glob("bench/*/cases.py"))
NOTICEABLE_THEFT = 0.005


def stolen_s() -> float:
    ticks = Path("/proc/stat").read_text().split()[8]
    return int(ticks) / os.sysconf("SC_CLK_TCK")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("cases", nargs="*", help="run only these; by default all of the suite")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--trace", type=Path, help="Mooncake's conversation_trace.jsonl")
    parser.add_argument("--requests", type=int, default=30, help="of the trace")
    parser.add_argument(
        "--values", type=Path, default=ROOT / "build/values", help="from real_values.py"
    )
    turns = parser.add_argument_group("the suites compare and sealing")
    turns.add_argument("--rounds", type=int, default=3, help="turns for each contender")
    turns.add_argument("--mib", type=int, default=1024, help="the size of a transfer")
    turns.add_argument("--mem", choices=("host", "cuda"), help="by default cuda, with a GPU")
    compare = parser.add_argument_group("the suite compare")
    compare.add_argument("--without", action="append", default=[], metavar="PEER")
    compare.add_argument("--output", type=Path, default=ROOT / "build", help="for table and plot")
    sealing = parser.add_argument_group("the suite sealing")
    sealing.add_argument(
        "--beside", type=Path, metavar="BUILD", help="another build, to measure encrypt=false by"
    )
    options = parser.parse_args()
    if min(options.rounds, options.mib, options.requests) < 1:
        parser.error("--rounds, --mib and --requests must be at least 1")
    options.build = options.build.resolve()
    # Both ends are always on this host. The suite same_host says where it wants shared memory.
    os.environ["PLAIT_SAME_HOST"] = "off"
    suite = importlib.import_module(f"bench.{options.suite}.cases")
    cases = {case.__name__: case for case in suite.CASES}
    unknown = [name for name in options.cases if name not in cases]
    if unknown:
        parser.error(f"no case {unknown[0]}; the suite has {', '.join(cases)}")
    report("Case", "Measured", "Beside")
    report("---", "---", "---")
    for name in options.cases or cases:
        stolen, began = stolen_s(), time.monotonic()
        cases[name](options)
        share = (stolen_s() - stolen) / (time.monotonic() - began) / (os.cpu_count() or 1)
        if share > NOTICEABLE_THEFT:
            report(f"{name} was disturbed", f"other virtual machines took {share:.1%} of the CPUs")


if __name__ == "__main__":
    main()
