"""One large transfer by Plait and by each peer, between GPU buffers if there is a GPU.

The contenders take turns. In its first turn each tries all its tunings, and keeps the fastest.
The table and the plot go to compare.md and compare.svg under --output.
"""

from __future__ import annotations

import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import AbstractContextManager, redirect_stdout
from dataclasses import dataclass, field
from statistics import median

from bench.compare.peers import (
    CAVEATS,
    CAVEATS_ON_RAILS,
    FAILURES,
    ON_ONE_HOST,
    OVER_TCP,
    Tunings,
    UnavailableError,
    cause_of,
    is_plait,
)
from bench.compare.plot import LEGEND, plot
from bench.compare.testbed import Testbed, on_four_rails, on_loopback, on_one_host
from bench.harness import figure, gpu_name, report


@dataclass
class Standing:
    tunings: Tunings = field(default_factory=dict)
    rates: list[float] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    caveat: str = ""

    def take_turn(self, name: str) -> None:
        rates: dict[str, float] = {}
        failures: dict[str, list[str]] = {}
        for label, measure in self.tunings.items():
            try:
                rates[label] = measure()
            except FAILURES as error:
                if is_plait(name):
                    raise
                failures.setdefault(cause_of(error), []).append(label)
            outcome = f"{figure(rates[label])} GB/s" if label in rates else "failed"
            print(f"{name}, {label}: {outcome}", file=sys.stderr)
        for cause, labels in failures.items():
            some = f" with {' and '.join(labels)}" if len(labels) < len(self.tunings) else ""
            self.problems.append(f"failed{some}: {cause}")
        if rates:
            best = max(rates, key=rates.__getitem__)
            self.tunings = {best: self.tunings[best]}
            self.rates.append(rates[best])
        elif not self.rates:
            self.tunings = {}


Standings = dict[str, Standing]
# Of all the cases so far, since they share one table and one plot.
finished: dict[str, Standings] = {}


def short_name(name: str) -> str:
    return name.split()[0].lower()


def enter(bed: Testbed, without: list[str]) -> Standings:
    standings = {}
    caveats = CAVEATS_ON_RAILS if bed.on_rails else CAVEATS
    for name, tunings_for in (ON_ONE_HOST if bed.shares_memory else OVER_TCP).items():
        try:
            if short_name(name) in without:
                raise UnavailableError("left out by --without")
            standings[name] = Standing(tunings_for(bed), caveat=caveats.get(name, ""))
        except UnavailableError as reason:
            standings[name] = Standing(problems=[str(reason)])
    return standings


def report_standings(title: str, standings: Standings) -> None:
    defaults = median(next(iter(standings.values())).rates)
    for name, standing in standings.items():
        if not (rates := standing.rates):
            report(f"{title}: {name}", "not run", "; ".join(standing.problems))
            continue
        ratio = (
            ""
            if is_plait(name)
            else f"Plait's defaults are {defaults / median(rates):.2f} times that"
        )
        notes = [ratio, *standing.tunings, standing.caveat, *standing.problems]
        measured = f"{figure(median(rates))} GB/s ({figure(min(rates))} to {figure(max(rates))})"
        report(f"{title}: {name}", measured, "; ".join(filter(None, notes)))


def write_files(options: Namespace, title: str) -> None:
    options.output.mkdir(parents=True, exist_ok=True)
    with open(options.output / "compare.md", "w") as table, redirect_stdout(table):
        print(f"{title}. Medians of {options.rounds} turns, with the slowest and the fastest.")
        print(*LEGEND, "", sep="\n")
        report("Case", "Measured", "Beside")
        report("---", "---", "---")
        for heading, standings in sorted(finished.items()):
            report_standings(heading, standings)
    panels = {
        heading: {name: standing.rates for name, standing in standings.items() if standing.rates}
        for heading, standings in sorted(finished.items())
    }
    (options.output / "compare.svg").write_text(plot(title, panels))


def compare(options: Namespace, testbed: Callable[..., AbstractContextManager[Testbed]]) -> None:
    others = [short_name(name) for name in OVER_TCP if not is_plait(name)]
    without = [name.lower() for names in options.without for name in re.findall(r"\w+", names)]
    if set(without) - set(others):
        sys.exit(f"--without takes {', '.join(others)}")
    gpu = gpu_name()
    memory = options.mem or ("cuda" if gpu else "host")
    with testbed(options.build, memory, options.mib << 20) as bed:
        if (options.values / "kv.bin").exists():
            bed.values = (options.values / "kv.bin").resolve()
        standings = enter(bed, without)
        for _ in range(options.rounds):
            for name, standing in standings.items():
                standing.take_turn(name)
    heading = f"{bed.title}, {'without' if bed.shares_memory else 'over'} TCP"
    report_standings(heading, standings)
    finished[heading] = standings
    size = f"{options.mib >> 10} GiB" if options.mib % 1024 == 0 else f"{options.mib} MiB"
    ends = f"GPU to GPU on one {gpu or 'simulated GPU'}" if bed.on_gpu else "host to host"
    write_files(
        options, f"GB/s of one WRITE of {size}, {ends}, {len(os.sched_getaffinity(0))} cores"
    )


def four_rails(options: Namespace) -> None:
    compare(options, on_four_rails)


def loopback(options: Namespace) -> None:
    compare(options, on_loopback)


def same_host(options: Namespace) -> None:
    compare(options, on_one_host)


CASES = [four_rails, loopback, same_host]
