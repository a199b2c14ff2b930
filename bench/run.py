#!/usr/bin/env python3
"""Measures Plait beside its baselines and prints a Markdown table. It needs root, for the rails."""

from __future__ import annotations

import argparse
import importlib
from pathlib import Path

from harness import ROOT, report

SUITES = sorted(path.stem.removesuffix("_cases") for path in ROOT.glob("bench/*_cases.py"))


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
    suite = importlib.import_module(f"{options.suite}_cases")
    cases = {case.__name__: case for case in suite.CASES}
    unknown = [name for name in options.cases if name not in cases]
    if unknown:
        parser.error(f"no case {unknown[0]}; the suite has {', '.join(cases)}")
    report("Case", "Measured", "Beside")
    report("---", "---", "---")
    for name in options.cases or cases:
        cases[name](options)


if __name__ == "__main__":
    main()
