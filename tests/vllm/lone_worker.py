"""One worker's model and engine with no server, run by vLLM's interpreter: lone_worker.py DIRECTORY

Its embeddings are tied, and vLLM pads its vocabulary. It prints each way of reloading that passed.
"""

import base64
import json
import os
import sys
import tempfile
from pathlib import Path

import tiny_llama
import torch
import vllm.v1.worker.cpu.shm  # noqa: F401  (stands in for PyTorch's accelerator)
from safetensors.torch import save_file
from vllm import distributed
from vllm.config import WeightTransferConfig, set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.model_loader import get_model

import plait
from plait.integrations.vllm.worker import PlaitWorkerEngine

EMBEDDINGS, VOCABULARY = "model.embed_tokens.weight", 500


def weights(seed):
    made = {name: torch.from_numpy(each) for name, each in tiny_llama.weights(seed).items()}
    del made["lm_head.weight"]
    return made | {EMBEDDINGS: made[EMBEDDINGS][:VOCABULARY].clone()}


def load(tensors):
    directory = Path(tempfile.mkdtemp(dir=sys.argv[1]))
    changes = {"tie_word_embeddings": True, "vocab_size": VOCABULARY}
    (directory / "config.json").write_text(json.dumps(tiny_llama.CONFIG | changes))
    save_file(tensors, directory / "model.safetensors")
    config = EngineArgs(
        model=str(directory),
        dtype="bfloat16",
        skip_tokenizer_init=True,
        enforce_eager=True,
        weight_transfer_config=WeightTransferConfig(backend="plait"),
    ).create_engine_config()
    with set_current_vllm_config(config):
        if not torch.distributed.is_initialized():
            distributed.init_distributed_environment(1, 0, f"file://{directory}/store", 0, "gloo")
            distributed.ensure_model_parallel_initialized(1, 1)
        return config, get_model(vllm_config=config)


def assert_same(model, expected):
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)


def update(engine, version):
    engine.start_weight_update()
    engine.update_weights({"version": version})
    engine.finish_weight_update()


def check(engine, publisher):
    first = weights(seed=1)
    second = first | {EMBEDDINGS: -first[EMBEDDINGS]}
    update(engine, publisher.publish(first))
    assert_same(engine.model, load(first)[1])

    larger = second | {EMBEDDINGS: torch.zeros(VOCABULARY + 1, tiny_llama.HIDDEN)}
    try:
        update(engine, publisher.publish(larger))
    except plait.InvalidError as refusal:
        assert EMBEDDINGS in str(refusal)
    else:
        sys.exit("a corner of a larger tensor was taken for it")
    assert_same(engine.model, load(first)[1])

    update(engine, publisher.publish(second))
    assert_same(engine.model, load(second)[1])


for mode in ("direct", "layerwise"):
    os.environ["VLLM_RELOAD_MODE"] = mode
    config, model = load(weights(seed=0))
    with (
        set_current_vllm_config(config),
        plait.Agent(bind="127.0.0.1:0") as agent,
        plait.Publisher(agent, "policy", ranks=1) as publisher,
    ):
        engine = PlaitWorkerEngine(None, config, torch.device("cpu"), model)
        info = {
            "name": "policy",
            "tensors": [(name, "float32", each.shape) for name, each in weights(seed=0).items()],
            "metadata": base64.b64encode(agent.metadata()).decode(),
            "timeout": 60,
        }
        engine.init_transfer_engine(engine.parse_init_info(info))
        check(engine, publisher)
        engine.shutdown()
    print("passed", mode)
