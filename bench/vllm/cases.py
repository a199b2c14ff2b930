"""Real vLLM's own time for a request's KV cache, with the backend PLAIT and with UCX over TCP.

It needs `make vllm-install`, and downloads SmolLM2-135M-Instruct.
"""

from __future__ import annotations

import subprocess
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import dataclass

from bench.harness import ROOT, Network, Result, middle, output_of, report, spread, two_hosts
from bench.nixl.cases import BEST_ON_RAILS, PLAIT, RAILS, Contender
from bench.vllm.server import INSTALLED, PYTHON, Server, tokens

MODEL = INSTALLED / "model"
ROUNDS = 7
FLAGS = ["--max-model-len=2304", "--kv-cache-memory-bytes=200000000"]
TOKENIZE = """import sys, tokenizers
print(*tokenizers.Tokenizer.from_file(sys.argv[1]).encode(open(sys.argv[2]).read()).ids)"""
# The two hosts have one kernel, so UCX would otherwise share memory between them.
UCX_ON_RAILS = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "eth1,eth2,eth3,eth4"}


@dataclass(frozen=True)
class Work:
    pulls: bool
    dtype: str
    prompt_tokens: int


def real_prompt(length: int) -> list[int]:
    """Of real text, so that the cache compresses no better than a user's."""
    text = ROOT / "LICENSE"
    listed = output_of([PYTHON, "-c", TOKENIZE, MODEL / "tokenizer.json", text]).split()
    return [int(token) for token in listed[:length]]


def request(prefill: Server, decode: Server, initiator: Server, prompt: list[int]) -> Result:
    names = ("xfer_time_seconds_count", "xfer_time_seconds_sum", "bytes_transferred_sum")

    def counted() -> list[float]:
        return [initiator.vllm_metric(f"nixl_{name}") for name in names]

    before = counted()
    result = tokens(decode.ask(prompt, kv_transfer_params=prefill.prefill(prompt)))
    initiator.wait_until(lambda: counted()[0] > before[0])
    _, seconds, size = (now - then for now, then in zip(counted(), before, strict=True))
    return {"tokens": result, "ms": seconds * 1000, "mb": size / 1e6}


def measure(network: Network, contender: Contender, work: Work) -> list[Result]:
    prompt = real_prompt(work.prompt_tokens)
    with ExitStack() as running:

        def serve(host: str, address: str, role: str, *flags: str) -> Server:
            transfer = {
                "kv_connector": "NixlConnector" if work.pulls else "NixlPushConnector",
                "kv_role": role,
                "kv_connector_extra_config": {"backends": [contender.backend]},
            }
            env = UCX_ON_RAILS | contender.env
            place = (f"{network.name}-{host}", address)
            server = Server(
                network.build,
                *place,
                MODEL,
                transfer,
                [*FLAGS, f"--dtype={work.dtype}", *flags],
                env,
            )
            running.callback(server.kill)
            return server

        # Prefill computes the prompt once. Decode keeps nothing, and needs all of it each time.
        prefill = serve("a", "10.77.1.1", "kv_producer", "--enable-prefix-caching")
        decode = serve("b", "10.77.1.2", "kv_consumer")
        prefill.ready()
        decode.ready()
        initiator = decode if work.pulls else prefill
        # The first makes the handshake, and is not timed.
        return [request(prefill, decode, initiator, prompt) for _ in range(1 + ROUNDS)]


def compare(options: Namespace, work: Work) -> None:
    subprocess.run([ROOT / "tools/install-vllm", "model"], check=True)
    contenders = [PLAIT, Contender("vLLM's defaults"), BEST_ON_RAILS]
    with two_hosts(options.build, *RAILS) as network:
        runs = [measure(network, each, work) for each in contenders]
    # Round by round, since sums round otherwise once prefill has the prompt in its cache.
    outcomes = [[(result["tokens"], result["mb"]) for result in run] for run in runs]
    if any(outcome != outcomes[0] for outcome in outcomes):
        raise RuntimeError("the backends differ in their tokens or their bytes")
    ours, *theirs = (run[1:] for run in runs)
    mode = "Pull" if work.pulls else "Push"
    case = f"{mode} of {ours[0]['mb']:.0f} MB of {work.dtype}, four 1gbit rails"
    report(f"{case}: PLAIT", spread(ours, "ms", "ms"))
    for contender, run in zip(contenders[1:], theirs, strict=True):
        report(f"{case}: UCX, {contender.label}", spread(run, "ms", "ms"))
    best = min(middle(run, "ms") for run in theirs)
    report(f"{case}: PLAIT against the best of those", f"{best / middle(ours, 'ms'):.2f} times")


def pull(options: Namespace) -> None:
    compare(options, Work(pulls=True, dtype="float32", prompt_tokens=2048))


def push(options: Namespace) -> None:
    compare(options, Work(pulls=False, dtype="float32", prompt_tokens=2048))


def short_pull(options: Namespace) -> None:
    """bfloat16 is what servers use, but most CPUs take minutes over a long prompt in it."""
    compare(options, Work(pulls=True, dtype="bfloat16", prompt_tokens=1024))


CASES = [pull, push, short_pull]
