"""Two trainer ranks send one version and shut down, run by vLLM's interpreter.

Two plain subscribers stand in for the workers. Each prints that it passed.
"""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import torch
from vllm.distributed.weight_transfer import ModuleSource

import plait
from plait.integrations.vllm.trainer import PlaitTrainerEngine, PlaitTrainerInitInfo

model = torch.nn.Linear(64, 64)


class Server:
    def init_weight_transfer_engine(self, info):
        pass

    start_weight_update = finish_weight_update = lambda self: None

    def update_weights(self, info):
        # The bias is rank 1's to publish.
        for worker, name in (("quick", "weight"), ("slow", "bias")):
            published = getattr(model, name).detach()
            received = torch.zeros_like(published)
            agent = opened.enter_context(plait.Agent())
            subscriber = plait.Subscriber(agent, "policy", {name: received}, seed)
            opened.enter_context(subscriber).wait(timeout=20).commit()
            wait([other_rank], timeout=0.5)
            assert torch.equal(received, published)
            print("passed", worker)


def train(rank, **meeting):
    info = PlaitTrainerInitInfo(rank=rank, ranks=2, name="policy", timeout=60, **meeting)
    engine = PlaitTrainerEngine(info, Server(), ModuleSource(model))
    engine.send_weights()
    engine.shutdown()


with ExitStack() as opened, plait.Agent() as first, ThreadPoolExecutor() as threads:
    seed = first.metadata()
    other_rank = threads.submit(train, 1, seeds=[seed])
    train(0, agent=first)
    other_rank.result()
