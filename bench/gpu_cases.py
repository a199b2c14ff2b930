"""GPU to GPU between two processes on one GPU."""

from __future__ import annotations

import json
import re
import shutil
import socket
import time
from argparse import Namespace
from statistics import median

from harness import OPS, ROOT, Network, output_of, rails, report, report_rate, running

RAIL = "25gbit"
LARGE = "--mem cuda --size 1G --seconds 1"
ROUNDS = 3
SCATTERED = {
    "shuffled 4 KiB pieces": "--piece 4K",
    "256 B pieces at a 512 B stride": "--piece 256 --stride 512",
}
TUNED_UCX = {
    "UCX_TLS": "tcp,cuda_copy",
    "UCX_NET_DEVICES": "lo",
    "UCX_TCP_TX_SEG_SIZE": "1m",
    "UCX_TCP_RX_SEG_SIZE": "1m",
}


def bare_pipeline(program: str, network: Network) -> float:
    """The best rate that it reports for contiguous GPU memory."""
    lines = [line for line in output_of([program, network.name]).splitlines() if "engine" in line]
    return max(float(rate) for line in lines for rate in re.findall(r" \d+:([\d.]+)", line))


def four_rails(options: Namespace) -> None:
    with rails(options.build, *[RAIL] * 4) as network:
        rates: dict[str, list[float]] = {name: [] for name in (*OPS, "bare")}
        for _ in range(ROUNDS):
            if options.bare:
                rates["bare"].append(bare_pipeline(options.bare, network))
            for op in OPS:
                rates[op].append(network.rate(f"{LARGE} --op {op}"))
        bare = median(rates["bare"]) if options.bare else 12.5
        baseline = f"the bare pipeline ({bare} GB/s)" if options.bare else "the wire"
        for op in OPS:
            contiguous = median(rates[op])
            case = f"Four {RAIL} rails, {op.upper()}"
            report_rate(f"{case}, 1 GiB", contiguous, bare, baseline)
            for name, flags in SCATTERED.items():
                rate = network.rate(f"{LARGE} --op {op} {flags}")
                report_rate(f"{case}, {name}", rate, contiguous, "contiguous")
            if not options.trace:
                report(f"{case}, the trace", "not run", "pass --trace")
                continue
            flags = f"--mem cuda --op {op} --trace {options.trace} --model llama3-8b --requests 30"
            report_rate(f"{case}, the trace", network.rate(flags), contiguous, "contiguous")


def scaling(options: Namespace) -> None:
    rates = {}
    for count in (1, 2, 4):
        with rails(options.build, *[RAIL] * count) as network:
            rates[count] = network.rate(LARGE)
    measured = " / ".join(f"{rate:.3g}" for rate in rates.values())
    report(f"1 / 2 / 4 rails of {RAIL}", f"{measured} GB/s", f"{rates[4] / rates[1]:.2f} times one")


def tuned_ucx(test: str) -> float:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    with running(["ucx_perftest", "-p", port], TUNED_UCX):
        time.sleep(1)
        flags = f"-t {test} -m cuda -s {64 << 20} -n 30 -w 3 -f -v".split()
        lines = output_of(["ucx_perftest", "127.0.0.1", "-p", port, *flags], TUNED_UCX).splitlines()
    figures = [line for line in lines if re.fullmatch(r"[\d.,\s]+", line)][-1].split(",")
    overall_mib_per_s = float(figures[5])
    return overall_mib_per_s * 2**20 / 1e9


def loopback(options: Namespace) -> None:
    network = Network(options.build)
    for op, test in (("write", "ucp_put_bw"), ("read", "ucp_get")):
        rate = network.rate(f"--mem cuda --size 64M --op {op}")
        beside = "ucx_perftest is not installed"
        if shutil.which("ucx_perftest"):
            ucx = tuned_ucx(test)
            beside = f"{rate / ucx:.1f} times tuned UCX ({ucx:.3g} GB/s)"
        report(f"Loopback, {op.upper()}, 64 MiB", f"{rate:.3g} GB/s", beside)
    for case in network.bench("--mem cuda --seconds 0.5")["cases"]:
        name = f"Loopback, one WRITE of {case['size']:,} bytes at a time"
        latencies = f"p50 {case['p50_us']:,.0f} µs, p99 {case['p99_us']:,.0f} µs"
        report(name, f"{case['gbytes_per_s']:.3g} GB/s", latencies)


def busy_gpu(options: Namespace) -> None:
    build = options.build
    program = build / "bench/busy_gpu"
    sources = [ROOT / "bench/busy_gpu.cu", build / "bench/libbench_support.a"]
    libraries = [f"-L{build}/lib", "-lplait", "-lcublas", f"-Xlinker=-rpath={build}/lib"]
    output_of(["nvcc", "-O2", f"-I{ROOT}/include", "-o", program, *sources, *libraries])
    with rails(build, *[RAIL] * 4) as network:
        output = output_of(network.on("a", program), network.peer_env)
    *results, memory = map(json.loads, output.splitlines())
    for result in results:
        loss = 1 - result["beside_tflops"] / result["alone_tflops"]
        report(
            f"{result['op'].upper()} of 4 KiB pieces during bf16 products of size {result['n']}",
            f"{result['gbytes_per_s']} GB/s; the products lose {loss:.1%}",
            f"{result['idle_gpu_gbytes_per_s']} GB/s and {result['alone_tflops']} TFLOP/s apart",
        )
    report("Staging for one GPU", f"{memory['host_mib']} MiB host, {memory['gpu_mib']} MiB GPU")


CASES = [four_rails, scaling, loopback, busy_gpu]
