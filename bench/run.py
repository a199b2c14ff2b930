#!/usr/bin/env python3
"""Measures Plait beside its baselines and prints a Markdown table. It needs root, for the rails."""

from __future__ import annotations

import argparse
from pathlib import Path

import fault_cases
import gpu_cases
import host_cases
import python_cases
from harness import ROOT, report

SUITES = {
    "host": host_cases.CASES,
    "faults": fault_cases.CASES,
    "gpu": gpu_cases.CASES,
    "python": python_cases.CASES,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("cases", nargs="*", help="run only these; by default all of the suite")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--trace", type=Path, help="Mooncake's conversation_trace.jsonl")
    parser.add_argument(
        "--bare",
        help="a bare pipeline to compare with: a program that takes the name of four rails "
        "and prints lanes:GB/s pairs",
    )
    options = parser.parse_args()
    options.build = options.build.resolve()
    cases = {case.__name__: case for case in SUITES[options.suite]}
    unknown = [name for name in options.cases if name not in cases]
    if unknown:
        parser.error(f"no case {unknown[0]}; the suite has {', '.join(cases)}")
    report("Case", "Measured", "Beside")
    report("---", "---", "---")
    for name in options.cases or cases:
        cases[name](options)


if __name__ == "__main__":
    main()
