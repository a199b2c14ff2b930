"""A server with two data-parallel replicas of a mixture of experts: shared_experts.py DIRECTORY

vLLM's interpreter runs this. It prints each check that passed.
"""

import base64
import json
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

import numpy
import requests
import tiny_llama
from safetensors.numpy import save_file

import plait

URL = "http://127.0.0.1:8000"
PROMPT = tiny_llama.prompt(40)
# vLLM's kernels for experts do not run in this build. With every layer dense, it is the Llama.
CHANGES = {
    "architectures": ["Qwen2MoeForCausalLM"],
    "model_type": "qwen2_moe",
    "num_experts": 4,
    "mlp_only_layers": list(range(tiny_llama.LAYERS)),
}
BIASES = {
    f"model.layers.{layer}.self_attn.{name}_proj.bias": numpy.zeros(tiny_llama.HIDDEN, "float32")
    for layer in range(tiny_llama.LAYERS)
    for name in "qkv"
}


def weights(seed):
    return tiny_llama.weights(seed) | BIASES


def post(path, **body):
    return requests.post(f"{URL}/{path}", json=body, timeout=60)


def serve(directory, *flags):
    (directory / "config.json").write_text(json.dumps(tiny_llama.CONFIG | CHANGES))
    save_file(weights(seed=0), directory / "model.safetensors")
    server = subprocess.Popen(["vllm", "serve", directory, *flags], stdout=sys.stderr)
    while server.poll() is None:
        try:
            return post("resume").raise_for_status()
        except requests.ConnectionError:
            time.sleep(0.5)
    sys.exit("the server has ended")


def update(*versions):
    post("start_weight_update").raise_for_status()
    loaded = post("update_weights", update_info=[{"version": each} for each in versions])
    return loaded.ok and post("finish_weight_update").ok


def assert_each_replica_has(seed):
    post("resume").raise_for_status()
    body = {"prompt": PROMPT, "max_tokens": 12, "temperature": 0, "return_token_ids": True}
    for replica in "01":
        answer = requests.post(
            f"{URL}/v1/completions",
            json=body | {"ignore_eos": True},
            headers={"X-data-parallel-rank": replica},
            timeout=60,
        )
        assert answer.json()["choices"][0]["token_ids"] == tiny_llama.generate(
            weights(seed), PROMPT
        )
    post("pause").raise_for_status()


serve(Path(sys.argv[1]), *sys.argv[2:])
with plait.Agent() as agent, plait.Publisher(agent, "policy", ranks=1) as publisher:
    info = {
        "name": "policy",
        "tensors": [(name, "float32", each.shape) for name, each in weights(seed=0).items()],
        "metadata": base64.b64encode(agent.metadata()).decode(),
        "timeout": 10,
    }
    # A trainer starts when it likes, and the replicas then take the call at different steps.
    body = {"prompt": PROMPT, "max_tokens": 200, "ignore_eos": True, "stream": True}
    with requests.post(f"{URL}/v1/completions", json=body, stream=True, timeout=60) as generating:
        for _ in islice(generating.iter_lines(), 20):
            post("init_weight_transfer_engine", init_info=info).raise_for_status()
    post("pause").raise_for_status()
    version = publisher.publish(weights(seed=1))
    assert update(version, version)
    assert_each_replica_has(seed=1)
    print("passed both")

    version = publisher.publish(weights(seed=2))
    assert not update(version, version + 1)
    assert_each_replica_has(seed=1)
    print("passed neither")
