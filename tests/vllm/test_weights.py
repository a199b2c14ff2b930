"""The weight-transfer engine `plait` changes what live servers say, to what the new weights say."""

import subprocess
from pathlib import Path

import numpy
import pytest
from safetensors.numpy import save_file
from tiny_llama import generate, prompt, weights

from bench.vllm.server import PYTHON, environment, on_host, tokens, total

PROMPT = prompt(40)
MODEL_BYTES = sum(tensor.nbytes for tensor in weights(seed=0).values())


@pytest.fixture
def train(site, source_dir, build_dir, tmp_path):
    """One deployment has a trainer with three ranks of DTensors, and the other a generator."""
    urls = [f"http://{server.address}:{server.port}" for server in (site.decode, site.neighbour)]
    kind = "sharded" if site.pulls else "generated"
    command = on_host(
        site.prefill.host, PYTHON, Path(__file__).with_name("trainer.py"), kind, *urls
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = environment(build_dir) | {"TMPDIR": tmp_path}
    env["PYTHONPATH"] += f":{source_dir}/tests"
    with subprocess.Popen(command, env=env, **pipes) as trainer:

        def call(method, tensors=None):
            files = [tmp_path / "weights.safetensors"] if tensors else []
            for file in files:
                save_file(tensors, file)
            print(method, *files, file=trainer.stdin, flush=True)
            assert "done\n" in trainer.stdout

        try:
            yield call
        finally:
            trainer.kill()


def received_by_each_rank(server):
    """Each rank's page has its agent for weights beside the one for the KV cache."""
    return numpy.array(
        [
            total(page, "plait_rail_received_bytes_total")
            - total(page, "plait_rail_received_bytes_total", agent=nixl_agent(page))
            for page in server.plait_pages()
        ]
    )


def nixl_agent(page):
    return page.partition('plait_agent_info{agent="')[2].partition('"')[0]


def nudged(tensors):
    """As a step of training does, it changes a few values of every tensor."""
    random = numpy.random.default_rng(2)
    return {
        name: numpy.where(random.random(tensor.shape) < 0.01, -tensor, tensor)
        for name, tensor in tensors.items()
    }


def test_live_servers_take_a_version_whole_and_then_by_delta(site, train):
    def answers():
        return [tokens(server.ask(PROMPT)) for server in (site.decode, site.neighbour)]

    first = weights(seed=1)
    second = nudged(first)
    old, new, newer = (generate(each, PROMPT) for each in (weights(seed=0), first, second))
    assert old != new != newer
    assert answers() == [old, old]

    train("send_weights", first)
    assert answers() == [new, new]
    whole = received_by_each_rank(site.decode)
    assert all(0.45 * MODEL_BYTES < size < 0.6 * MODEL_BYTES for size in whole)

    train("publish", second)
    published = received_by_each_rank(site.decode)
    assert all(0 < size < MODEL_BYTES / 20 for size in published - whole)
    assert answers() == [new, new]
    train("send_weights")
    assert answers() == [newer, newer]
    assert all(size < MODEL_BYTES / 200 for size in received_by_each_rank(site.decode) - published)

    # The other tests share these servers.
    train("manual" if site.pulls else "send_weights", weights(seed=0))
    assert answers() == [old, old]
