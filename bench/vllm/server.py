"""Real vLLM servers on the hosts of tools/rails, for the benchmark and for tests/vllm.

vLLM reports its use unless told not to. It is told, and those hosts have no way out besides.
"""

from __future__ import annotations

import ctypes
import json
import os
import re
import signal
import socket
import subprocess
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from typing import Any

from bench.harness import ROOT, Result

INSTALLED = ROOT / ".deps/vllm"
PYTHON = INSTALLED / "env/bin/python"
PATIENCE_S = 240
FLAGS = (
    "--served-model-name=model --host=0.0.0.0 --skip-tokenizer-init --enforce-eager "
    "--max-num-seqs=8 --no-enable-prefix-caching --gpu-memory-utilization=0.02"
)
ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    # OpenMP registers itself in /dev/shm by process id, and each server's ids start from 1.
    "KMP_DUPLICATE_LIB_OK": "TRUE",
    "TORCHDYNAMO_DISABLE": "1",
    # These two save importing vLLM again in each of a server's processes.
    "VLLM_WORKER_MULTIPROC_METHOD": "fork",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
}
_ports = count(8000, 100)


def environment(build: Path) -> dict[str, str]:
    """With no variable of the caller's, so what works here needs no export."""
    if not (PYTHON.exists() and (build / "vllm/packages").exists()):
        raise RuntimeError("vLLM, or Plait beside it, is missing: run make vllm-install")
    return ENVIRONMENT | {
        "PATH": f"{PYTHON.parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(build / "vllm/packages"),
        "HOME": str(build / "vllm"),
    }


def on_host(host: str, *command: str | Path) -> list[str | Path]:
    """As in a container on `host`, whose name it has too. All of it ends when this process does."""
    contained = "setpriv --pdeathsig=KILL unshare --uts --pid --mount-proc --kill-child"
    named = ["sh", "-c", 'hostname "$0" && exec "$@"', host]
    return ["ip", "netns", "exec", host, *contained.split(), *named, *command]


def socket_on(host: str) -> socket.socket:
    def make() -> socket.socket:
        with open(f"/run/netns/{host}") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
                raise OSError(ctypes.get_errno(), f"cannot enter {host}")
        return socket.socket()

    # The socket stays in the namespace when the thread that entered it has ended.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()


def total(page: str, name: str, **labels: str) -> float:
    """Of the series on a page of Prometheus's text that have these labels."""
    series = re.findall(rf"^{name}{{(.*)}} (\S+)$", page, re.M)
    wanted = {f'{label}="{value}"' for label, value in labels.items()}
    return sum(float(value) for found, value in series if wanted <= set(found.split(",")))


def answer(connection: HTTPConnection) -> Result:
    with closing(connection):
        result: Result = json.load(connection.getresponse())
    return result


class Server:
    """`address` is the host's own, for vLLM's handshake. `transfer` is --kv-transfer-config."""

    def __init__(
        self,
        build: Path,
        host: str,
        address: str,
        model: Path,
        transfer: Result,
        flags: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        ranks: int = 1,
    ) -> None:
        self.host, self.address, self.transfer, self.ranks = host, address, transfer, ranks
        self.port = next(_ports)
        self.handshake_port, self.metrics_port = self.port + 10, self.port + 20
        self.log = build / f"vllm/{host}-{self.port}.log"
        self.env = environment(build) | {
            "VLLM_NIXL_SIDE_CHANNEL_HOST": address,
            "VLLM_NIXL_SIDE_CHANNEL_PORT": str(self.handshake_port),
            "PLAIT_METRICS": str(self.metrics_port),
            **(env or {}),
        }
        self.flags = [str(model), f"--port={self.port}", f"-tp={ranks}", *FLAGS.split(), *flags]
        self.start()

    def start(self) -> None:
        self.engine_id = str(uuid.uuid4())
        transfer = self.transfer | {"engine_id": self.engine_id, "kv_buffer_device": "cpu"}
        flags = [*self.flags, "--kv-transfer-config", json.dumps(transfer)]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                on_host(self.host, "vllm", "serve", *flags),
                env=self.env,
                cwd=self.log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def kill(self) -> None:
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def wait_until(self, condition: Callable[[], object], pause_s: float = 0.05) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            if time.monotonic() > deadline or self.process.poll() is not None:
                raise RuntimeError(f"gave up on {self.log}:\n{self.log.read_text()[-6000:]}")
            time.sleep(pause_s)

    def ready(self) -> Server:
        def serves() -> bool:
            with suppress(ConnectionRefusedError):
                return "vllm:" in self.page(self.port)
            return False

        self.wait_until(serves, pause_s=0.5)
        return self

    def connect(self, port: int) -> HTTPConnection:
        connection = HTTPConnection("127.0.0.1", port)
        connection.sock = socket_on(self.host)
        connection.sock.settimeout(PATIENCE_S)
        try:
            connection.sock.connect(("127.0.0.1", port))
        except OSError:
            connection.close()
            raise
        return connection

    def page(self, port: int) -> str:
        with closing(self.connect(port)) as connection:
            connection.request("GET", "/metrics")
            return connection.getresponse().read().decode()

    def vllm_metric(self, name: str, **labels: str) -> float:
        return total(self.page(self.port), f"vllm:{name}", **labels)

    def plait_pages(self) -> list[str]:
        return [self.page(self.metrics_port + rank) for rank in range(self.ranks)]

    def plait_metric(self, name: str, **labels: str) -> float:
        return total("".join(self.plait_pages()), f"plait_{name}", **labels)

    def ask(self, prompt: Sequence[int], **fields: Any) -> HTTPConnection:
        """Closing the connection aborts the request."""
        body = {"model": "model", "prompt": prompt, "max_tokens": 12, "temperature": 0}
        body |= {"ignore_eos": True, "return_token_ids": True, **fields}
        connection = self.connect(self.port)
        headers = {"Content-Type": "application/json"}
        connection.request("POST", "/v1/completions", json.dumps(body), headers)
        return connection

    def prefill(self, prompt: Sequence[int]) -> Result:
        """Does what a router does first, and returns decode's `kv_transfer_params`."""
        transfer_id = str(uuid.uuid4())
        handover = {"do_remote_decode": True, "transfer_id": transfer_id}
        result = answer(self.ask(prompt, max_tokens=1, kv_transfer_params=handover))
        if "error" in result:
            raise RuntimeError(f"prefill failed: {result['error']}")
        if self.transfer["kv_connector"] != "NixlPushConnector":
            return dict(result["kv_transfer_params"])
        return {
            "do_remote_prefill": True,
            "transfer_id": transfer_id,
            "remote_request_id": result["id"],
            "remote_engine_id": self.engine_id,
            "remote_host": self.address,
            "remote_port": self.handshake_port,
            "tp_size": self.ranks,
            "pp_size": 1,
        }


def tokens(connection: HTTPConnection) -> list[int]:
    result = answer(connection)
    if "error" in result:
        raise RuntimeError(f"vLLM failed the request: {result['error']}")
    return list(result["choices"][0]["token_ids"])
