"""The contenders. Each gives its tunings for a testbed: functions that return GB/s."""

from __future__ import annotations

import importlib.util
import json
import re
import select
import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from subprocess import CalledProcessError, Popen, SubprocessError, TimeoutExpired

from bench.compare.testbed import Testbed, wait_for_listener
from bench.harness import ROOT, Result, first_line, last_words, output_of, running

AGENT = (sys.executable, "-m", "bench.compare.agent")
PORT = 5201  # the testbed's hosts are ours alone
PATIENCE_S = 30
REQUESTS = "--requests 5"
SAME_HOST_REQUESTS = 20
LEAST_COMPRESSION = 1.2
FAILURES = (RuntimeError, SubprocessError)

Tunings = dict[str, Callable[[], float]]


class UnavailableError(RuntimeError):
    """Says why a contender cannot run here."""


def cause_of(error: Exception) -> str:
    """Fit for a cell of the table."""
    text = str(error)
    if isinstance(error, TimeoutExpired):
        text = f"still running after {error.timeout:.0f} s"
    elif isinstance(error, CalledProcessError):
        text = f"exit status {error.returncode}; see standard error"
        print(error.stdout, file=sys.stderr)
    return " ".join(text.replace("|", " ").split())


def program(name: str, source: str) -> str:
    found = shutil.which(name) or shutil.which(name, path=ROOT / ".deps/ucx/bin")
    if not found:
        raise UnavailableError(f"no {name} on the PATH; it comes with {source}")
    return found


def require_module(name: str, package: str) -> None:
    if not importlib.util.find_spec(name):
        raise UnavailableError(f"this Python has no {name}; pip install {package}")


def plait_rate(result: Result, *, encrypted: bool) -> float:
    if result["encrypted"] != encrypted:
        raise RuntimeError("Plait's encryption is not as its row says; unset PLAIT_ENCRYPT")
    return float(result["gbytes_per_s"])


def plait_encrypted(bed: Testbed) -> Tunings:
    return {"defaults, random bytes": lambda: plait_rate(bed.bench(REQUESTS), encrypted=True)}


def plait_compressed(bed: Testbed) -> Tunings:
    """`compress=auto` stops where the codec and not the network is the limit."""
    if not bed.values:
        raise UnavailableError("no kv.bin in --values; bench/compression/real_values.py makes it")
    flags = f"{REQUESTS} --data {bed.values}"
    trial = bed.bench(flags)
    ratio = trial["bytes"] / trial["wire_bytes"]
    if ratio < LEAST_COMPRESSION:
        raise UnavailableError(f"compress=auto sent most of the values raw: {ratio:.2f} to 1")
    label = f"defaults, real bf16 KV values, {ratio:.2f} to 1"
    return {label: lambda: plait_rate(bed.bench(flags), encrypted=True)}


def plait_in_the_clear(bed: Testbed) -> Tunings:
    def rate() -> float:
        return plait_rate(bed.bench_with({"PLAIT_ENCRYPT": "false"}, REQUESTS), encrypted=False)

    return {"random bytes": rate}


def plait_sharing(bed: Testbed, mode: str, *paths: str) -> float:
    result = bed.bench_with({"PLAIT_SAME_HOST": mode}, f"--requests {SAME_HOST_REQUESTS}")
    if set(paths).isdisjoint(result["local_paths"]):
        raise RuntimeError(f"Plait took {result['local_paths']}: {result['slow_reason']}")
    return float(result["gbytes_per_s"])


def plait_shared(bed: Testbed) -> Tunings:
    return {"defaults": partial(plait_sharing, bed, "auto", "shared-gpu", "shared-host")}


def plait_direct(bed: Testbed) -> Tunings:
    if not bed.on_gpu or bed.size < 64 << 20:
        raise UnavailableError("it maps only GPU memory, from 64 MiB on")
    return {"maps the peer's memory": partial(plait_sharing, bed, "direct", "mapped")}


def sealed_pipeline(bed: Testbed) -> Tunings:
    def rate(sockets: int) -> float:
        return float(bed.sealed_pipeline(sockets)["gbytes_per_s"])

    return {f"{count} sockets": partial(rate, count) for count in (2, 4, 8, 12, 16, 20)}


def bare_pipeline(bed: Testbed) -> Tunings:
    def rate(sockets: int, chunk: str) -> float:
        return float(bed.bare_pipeline(sockets, chunk)["gbytes_per_s"])

    shapes = ((8, "256KiB"), *((count, "512KiB") for count in (4, 8, 12, 16, 20)))
    return {
        f"{count} sockets, {chunk} chunks": partial(rate, count, chunk) for count, chunk in shapes
    }


def iperf3(bed: Testbed) -> Tunings:
    """A process for each stream, since iperf3 has one thread before version 3.16."""
    path = program("iperf3", "the package iperf3")

    def rate(streams: int, *flags: str) -> float:
        addresses = bed.addresses("b") * streams
        with ExitStack() as stack:
            clients = []
            for port, address in enumerate(addresses[:streams], PORT):
                serve = bed.far(path, "-s", "-1", "-J", "-B", address, "-p", str(port))
                wait_for_listener(stack.enter_context(running(serve, {})), port)
                clients.append(bed.near(path, "-J", "-t", "2", "-c", address, "-p", str(port)))
            processes = [stack.enter_context(running([*each, *flags], {})) for each in clients]
            results = [json.loads(last_words(process)) for process in processes]
        if errors := [result["error"] for result in results if "error" in result]:
            raise RuntimeError(errors[0])
        return float(sum(each["end"]["sum_received"]["bits_per_second"] for each in results) / 8e9)

    return {
        "8 streams": partial(rate, 8, "-l", "512K"),
        "8 streams, sendfile": partial(rate, 8, "-l", "512K", "-Z"),
    }


def ucx_settings(bed: Testbed, segment: str) -> dict[str, str]:
    if bed.shares_memory:
        return {"UCX_TLS": "all", "UCX_NET_DEVICES": "lo", "UCX_CUDA_IPC_ENABLE_GET_ZCOPY": "on"}
    return {
        "UCX_TLS": "tcp,cuda_copy" if bed.on_gpu else "tcp",
        "UCX_NET_DEVICES": ",".join(bed.nics),
        "UCX_MAX_RMA_RAILS": str(len(bed.nics)),
        "UCX_MAX_RNDV_RAILS": str(len(bed.nics)),
        "UCX_TCP_TX_SEG_SIZE": segment,
        "UCX_TCP_RX_SEG_SIZE": segment,
    }


def ucx_perftest(bed: Testbed, test: str, segment: str) -> float:
    path, env = program("ucx_perftest", "UCX: tools/setup peers"), ucx_settings(bed, segment)
    with running(bed.far(path, "-p", str(PORT)), env) as server:
        wait_for_listener(server, PORT)
        count = SAME_HOST_REQUESTS if bed.shares_memory else max(3, (1 << 30) // bed.size)
        flags = f"-p {PORT} -t {test} -m {bed.memory} -s {bed.size} -n {count} -w 1 -f -v".split()
        lines = output_of(bed.near(path, bed.addresses("b")[0], *flags), env).splitlines()
    rows = [line for line in lines if re.fullmatch(r"[\d.,\s]+", line)]
    if not rows:
        raise RuntimeError("ucx_perftest printed no figures")
    overall_mib_per_s = float(rows[-1].split(",")[5])
    return overall_mib_per_s * 2**20 / 1e9


def ucx(bed: Testbed) -> Tunings:
    program("ucx_perftest", "UCX: tools/setup peers")
    if bed.shares_memory:
        tests = {"put": "ucp_put_bw", "tagged send": "tag_bw"}
        return {label: partial(ucx_perftest, bed, test, "") for label, test in tests.items()}
    return {
        "put, 1 MiB segments": partial(ucx_perftest, bed, "ucp_put_bw", "1m"),
        "put, 256 KiB segments": partial(ucx_perftest, bed, "ucp_put_bw", "256k"),
        "tagged send, 1 MiB segments": partial(ucx_perftest, bed, "tag_bw", "1m"),
    }


def answer_of(process: Popen[str]) -> Result:
    assert process.stdout
    if not select.select([process.stdout], [], [], PATIENCE_S)[0]:
        raise RuntimeError(f"no answer in {PATIENCE_S} s")
    answer: Result = json.loads(first_line(process))
    if "error" in answer:
        raise RuntimeError(answer["error"])
    return answer


def write_from_python(bed: Testbed, library: str, env: dict[str, str], **setup: int | str) -> float:
    def arguments(role: str, host: str) -> list[str]:
        place = {"gpu": bed.on_gpu, "size": bed.size, "address": bed.addresses(host)[0]}
        return [*AGENT, library, role, json.dumps(setup | place)]

    env = env | {"OPENBLAS_NUM_THREADS": "1"}
    with (
        running(bed.far(*arguments("target", "b")), env) as target,
        running(bed.near(*arguments("initiator", "a")), env) as initiator,
    ):
        print(json.dumps(answer_of(target)), file=initiator.stdin, flush=True)
        seconds: float = answer_of(initiator)["seconds"]
        initiator.kill()  # or its threads would go on polling during the check
        print(file=target.stdin, flush=True)
        if not answer_of(target)["verified"]:
            raise RuntimeError("wrong bytes")
    return bed.size / seconds / 1e9


def nixl(bed: Testbed) -> Tunings:
    require_module("nixl", "nixl")
    # UCX's cache of memory types needs the CUDA runtime, and NIXL names its registrations anyway.
    env = ucx_settings(bed, "1m") | {"NIXL_LOG_LEVEL": "ERROR", "UCX_MEMTYPE_CACHE": "n"}
    write = partial(write_from_python, bed, "nixl", env)
    if bed.shares_memory:
        return {
            "polled": partial(write, pieces=1),
            "4 threads": partial(write, pieces=64, threads=4),
        }
    return {
        "polled, 1 MiB segments": partial(write, pieces=1),
        "4 threads, 1 MiB segments": partial(write, pieces=64, threads=4),
        "8 threads, 1 MiB segments": partial(write, pieces=64, threads=8),
    }


def mooncake(bed: Testbed) -> Tunings:
    """Its multi-rail TCP is part of its next engine, which the wheels up to 0.3.14 leave out."""
    require_module("mooncake", "mooncake-transfer-engine")
    if bed.shares_memory:
        if not bed.on_gpu:
            raise UnavailableError("only its path for GPU memory is compared")
        env = {"MC_INTRANODE_NVLINK": "1", "MC_LOG_LEVEL": "ERROR"}
        write = partial(write_from_python, bed, "mooncake", env)
        return {"nvlink_intra": partial(write, pieces=1, protocol="nvlink_intra")}

    def tuning(lanes: int, threads: int, slice_kib: int) -> Callable[[], float]:
        env = {
            "MC_FORCE_TCP": "1",
            "MC_LOG_LEVEL": "ERROR",
            "MC_TCP_ENABLE_CONNECTION_POOL": "1",
            "MC_TCP_LANES_PER_PEER": str(lanes),
            "MC_NUM_TCP_IO_THREADS": str(threads),
            "MC_TCP_SLICE_SIZE": str(slice_kib << 10),
        }
        return partial(write_from_python, bed, "mooncake", env, pieces=lanes)

    return {
        f"lanes: {lanes}, threads: {threads}, slices: {kib} KiB": tuning(lanes, threads, kib)
        for lanes, threads, kib in ((4, 4, 1024), (8, 8, 1024), (16, 8, 4096), (16, 16, 1024))
    }


def nccl_socket(bed: Testbed) -> Tunings:
    if not bed.on_gpu:
        raise UnavailableError("NCCL needs a GPU")
    require_module("torch", "torch")
    from bench.nccl.cases import SOCKET_TUNINGS
    from bench.nccl.ranks import SOCKET
    from bench.nccl.work import measure

    def rate(tuning: dict[str, str]) -> float:
        case, hosts = ("send", bed.size), bed.network.name if bed.on_rails else ""
        return bed.size / measure({case: 3}, SOCKET | tuning, hosts)[case] / 1e9

    def label(tuning: dict[str, str]) -> str:
        return " ".join(f"{name.removeprefix('NCCL_')}={value}" for name, value in tuning.items())

    return {label(tuning): partial(rate, tuning) for tuning in SOCKET_TUNINGS}


SEALED_PIPELINE = "Sealed pipeline"
# These show what the machine can do. They are not libraries that one could use instead.
CEILINGS = {SEALED_PIPELINE: sealed_pipeline, "Bare pipeline": bare_pipeline, "iperf3": iperf3}
PEERS = {"NIXL": nixl, "UCX": ucx, "Mooncake": mooncake}
# The first of each is Plait at its defaults, by which the others are measured.
OVER_TCP = {
    "Plait, encrypted": plait_encrypted,
    "Plait, encrypted + compressed": plait_compressed,
    "Plait, encrypt=false": plait_in_the_clear,
    **CEILINGS,
    "NCCL Socket": nccl_socket,
    **PEERS,
}
# NCCL refuses two ranks of one host on one GPU.
ON_ONE_HOST = {
    "Plait, shared memory": plait_shared,
    "Plait, same_host=direct": plait_direct,
    **PEERS,
}
CAVEATS = {"iperf3": "one small host buffer, unchecked", "UCX": "ucx_perftest, unchecked"}
CAVEATS_ON_RAILS = {**CAVEATS, "Mooncake": "its wheel's TCP uses one NIC"}


def is_plait(name: str) -> bool:
    return name.startswith("Plait")
