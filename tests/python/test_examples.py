"""Both examples, as processes: on the CPU with a real model, and on a GPU with a seeded one."""

import json
import re
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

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
    # Large enough for the next token to depend on the whole cache.
    "initializer_range": 0.1,
}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def model(device, tmp_path):
    if device == "cpu":
        return "HuggingFaceTB/SmolLM2-135M-Instruct"
    (tmp_path / "config.json").write_text(json.dumps(SEEDED_CONFIG))
    return str(tmp_path / "config.json")


@pytest.fixture
def start(source_dir, model, device, monkeypatch):
    # The processes share the cores, and idle OpenMP threads spin.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def launch(example, *arguments):
        script = source_dir / "examples" / example
        command = [sys.executable, script, *arguments, "--model", model, "--device", device]
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield launch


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


def output_of(process, device):
    output, _ = process.communicate(timeout=240 if device == "cpu" else 40)
    assert process.returncode == 0
    return output


def test_decoding_from_a_pulled_cache_gives_the_tokens_of_one_process(
    start, reserve_address, model, device, source_dir, monkeypatch
):
    flags = ["--address", reserve_address(), "--prompt", PROMPT, "--tokens", str(NEW_TOKENS)]
    prefill = start("disaggregated_inference.py", "prefill", *flags)
    decode = start("disaggregated_inference.py", "decode", *flags)

    monkeypatch.syspath_prepend(source_dir / "examples")
    from common import encode, load_model

    prompt = encode(model, PROMPT).to(device)
    alone = load_model(model, device).generate(prompt, max_new_tokens=NEW_TOKENS, do_sample=False)
    assert len(set(alone[0, prompt.shape[1] :].tolist())) > NEW_TOKENS // 3
    assert f"tokens: {alone[0].tolist()}\n" in output_of(decode, device)
    assert "decode has the cache" in output_of(prefill, device)


def test_workers_end_with_the_trainers_weights(start, reserve_address, device):
    addresses = reserve_address(), reserve_address()
    whole = start("weight_sync.py", "worker", addresses[0])
    sliced = start("weight_sync.py", "worker", addresses[1], "--rank", "1", "--ranks", "2")
    trainer = start("weight_sync.py", "trainer", *addresses)

    def digests(process):
        return dict(re.findall(r"^(rank \d of \d): (\w{64})$", output_of(process, device), re.M))

    expected = digests(trainer)
    assert len(set(expected.values())) == 2
    assert digests(whole) | digests(sliced) == expected
