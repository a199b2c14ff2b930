"""Both examples, as processes, on the CPU and on a GPU."""

import json
import multiprocessing
import os
import re
import runpy
import socket
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
FRAMEWORKS = [
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.llama.modeling_llama",
    "torch.distributed.fsdp",
]
PROMPT = "The three largest planets of the solar system are"
NEW_TOKENS = 16
SEEDED_CONFIG = {
    "model_type": "llama",
    "hidden_size": 512,
    "intermediate_size": 1536,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "num_hidden_layers": 4,
    "vocab_size": 1024,
    "eos_token_id": None,
    "tie_word_embeddings": True,
    # Large enough for the next token to depend on the whole cache.
    "initializer_range": 0.1,
}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def seeded_model(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SEEDED_CONFIG))
    return str(tmp_path / "config.json")


@pytest.fixture
def model(device, seeded_model):
    return "HuggingFaceTB/SmolLM2-135M-Instruct" if device == "cpu" else seeded_model


def run_example(script, *arguments):
    os.environ["PLAIT_BIND"] = "127.0.0.1:0"
    sys.argv = [script, *arguments]
    runpy.run_path(str(EXAMPLES / script), run_name="__main__")


def generate_in_one_process(model, device):
    from common import encode, load_model

    prompt = encode(model, PROMPT).to(device)
    output = load_model(model, device).generate(prompt, max_new_tokens=NEW_TOKENS, do_sample=False)
    assert len(set(output[0, prompt.shape[1] :].tolist())) > NEW_TOKENS // 3
    print(f"tokens: {output[0].tolist()}")


def print_to(path, function, arguments):
    with open(path, "w") as output, redirect_stdout(output):
        function(*arguments)


@pytest.fixture
def start(device, tmp_path, monkeypatch):
    """Runs a function in a new process. Calling the result waits, and gives what it printed."""
    # The processes share the cores, and idle OpenMP threads spin.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.syspath_prepend(EXAMPLES)
    # Imports take most of the time, so a server does them once. CUDA might not survive its forks.
    context = multiprocessing.get_context("forkserver" if device == "cpu" else "spawn")
    context.set_forkserver_preload(FRAMEWORKS)
    processes = []

    def launch(function, *arguments):
        path = tmp_path / f"output {len(processes)}"
        process = context.Process(target=print_to, args=(path, function, arguments))
        process.start()
        processes.append(process)

        def output():
            process.join(240 if device == "cpu" else 40)
            assert process.exitcode == 0
            return path.read_text()

        return output

    yield launch
    for process in processes:
        process.kill()


@pytest.fixture
def example(start, model, device):
    return lambda *command: start(run_example, *command, "--model", model, "--device", device)


@pytest.fixture
def reserve_address():
    """An agent can listen at it, but it is handed to nobody else. So all ends start at once."""

    def reserve():
        holder = stack.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{holder.getsockname()[1]}"

    with ExitStack() as stack:
        yield reserve


def test_decoding_from_a_pulled_cache_gives_the_tokens_of_one_process(
    start, example, reserve_address, model, device
):
    flags = ["--address", reserve_address(), "--prompt", PROMPT, "--tokens", str(NEW_TOKENS)]
    prefill = example("disaggregated_inference.py", "prefill", *flags)
    decode = example("disaggregated_inference.py", "decode", *flags)
    expected = start(generate_in_one_process, model, device)
    assert expected() in decode()
    assert "decode has the cache" in prefill()


def run_as_torchrun_would(rank, meeting, *command):
    host, port = meeting.split(":")
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR=host, MASTER_PORT=port, GLOO_SOCKET_IFNAME="lo")
    # Ranks may share a GPU when each claims a host of its own.
    os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    run_example(*command)


def test_replicas_follow_fsdp2_ranks_through_real_steps(
    start, reserve_address, seeded_model, device, tmp_path
):
    import torch

    def command(role, file, *flags):
        common = ["--model", seeded_model, "--device", device, "--address", address, "--steps", "2"]
        return "weight_sync.py", role, *common, "--save", str(tmp_path / file), *flags

    address, meeting = reserve_address(), reserve_address()
    trainer = command("trainer", "trainer", "--subscribers", "3")
    trainers = [start(run_as_torchrun_would, rank, meeting, *trainer) for rank in range(2)]
    replicas = [start(run_example, *command("replica", "whole"))]
    for rank in "01":
        replicas.append(
            start(run_example, *command("replica", rank, "--rank", rank, "--ranks", "2"))
        )
    for output in replicas:
        sizes = re.findall(r"version (?:0, whole|2, as a delta), in ([\d,]+) bytes", output())
        first, last = (int(size.replace(",", "")) for size in sizes)
        assert 0 < last < first / 10
    assert "rank 1 of 2 has the first version" in "".join(output() for output in trainers)

    trained, whole, *halves = (
        torch.load(tmp_path / file) for file in ("trainer", "whole", "0", "1")
    )
    for name, tensor in trained.items():
        assert torch.equal(whole[name], tensor.bfloat16())
        for rank, half in enumerate(halves):
            dims = [dim for dim, size in enumerate(half[name].shape) if size != tensor.shape[dim]]
            expected = whole[name].chunk(2, *dims)[rank] if dims else whole[name]
            assert torch.equal(half[name], expected)
