"""Runs each scenario that standard input names, on engines in processes of their own.

The calls and their order are those of verl's CheckpointEngineManager. Engines are forked from this
process, which makes no agent, since importing verl takes seconds.
"""

import asyncio
import json
import multiprocessing
import re
import sys
import traceback
from contextlib import ExitStack

import pytest
import torch
from manual import PAGES
from verl.checkpoint_engine import CheckpointEngine, CheckpointEngineRegistry
from verl.utils.import_utils import import_external_libs
from verl.workers.config import CheckpointEngineConfig

import plait

PATIENCE_S = 120
CONFIG = CheckpointEngineConfig(
    **dict(re.findall(r"checkpoint_engine\.(\w+)=(\S+)", PAGES["integrations.md"]))
)
import_external_libs(CONFIG.custom_backend_module)


def model(seed, steps=0):
    """A step changes one value in a hundred."""
    torch.manual_seed(seed)
    weights = {f"layers.{i}.weight": torch.randn(256, 1024).bfloat16() for i in range(12)}
    for step in range(steps):
        for weight in weights.values():
            weight.view(-1)[step::100] += 1
    matrix = torch.randn(30, 20)
    return weights | {
        "gate": torch.nn.Parameter(matrix),
        "columns/é": matrix.T[3:9],
        "fp8": matrix.to(torch.float8_e4m3fn),
        "scale": matrix[0, 0],
        "empty": matrix[:0],
        "mask": matrix > 0,
        "end": torch.arange(5),
    }


def bytes_of(weights):
    return sum(weight.nbytes for weight in weights.values())


def gathered(weights):
    """As FSDP may, it takes each tensor's memory back before it makes the next."""
    for name, weight in weights.items():
        lent = weight.clone()
        yield name, lent
        lent.detach().zero_()


def describe(name, tensor):
    raw = tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
    return name, tensor.dtype, tuple(tensor.shape), raw


class Worker:
    def __init__(self, **arguments):
        self.engine = CheckpointEngineRegistry.new(CONFIG.backend, bucket_size=1 << 20, **arguments)
        assert isinstance(self.engine, CheckpointEngine)

    def execute(self, method, **arguments):
        return getattr(self.engine, method)(**arguments)

    def send(self, weights):
        asyncio.run(self.engine.send_weights(gathered(weights()), global_steps=0))

    def receive(self):
        async def take_all():
            return [describe(*pair) async for pair in self.engine.receive_weights(global_steps=0)]

        return asyncio.run(take_all())

    def be_patient(self):
        self.engine._timeout = PATIENCE_S

    def counted(self, field):
        return sum(getattr(row, field) for row in self.engine.agent.counters())


def serve(pipe, arguments):
    worker = Worker(**arguments)
    while True:
        method, positional, keywords = pipe.recv()
        try:
            pipe.send(getattr(worker, method)(*positional, **keywords))
        except Exception as error:
            pipe.send(error)


class Remote:
    def __init__(self, **arguments):
        self.pipe, theirs = multiprocessing.Pipe()
        fork = multiprocessing.get_context("fork")
        self.process = fork.Process(target=serve, args=(theirs, arguments), daemon=True)
        self.process.start()
        theirs.close()

    def start(self, method, *positional, **keywords):
        self.pipe.send((method, positional, keywords))
        return self

    def result(self):
        assert self.pipe.poll(PATIENCE_S)
        if isinstance(answer := self.pipe.recv(), Exception):
            raise answer
        return answer

    def call(self, *positional, **keywords):
        return self.start(*positional, **keywords).result()

    def kill(self):
        self.process.kill()
        self.process.join()


class Job(ExitStack):
    def remote(self, **arguments):
        remote = Remote(**arguments)
        self.callback(remote.kill)
        return remote

    def trainers(self, count):
        return [self.remote(is_master=rank == 0) for rank in range(count)]


class Weights:
    """What a trainer rank is given. It is made again in that process."""

    def __init__(self, seed, steps=0, only=None):
        self.seed, self.steps, self.only = seed, steps, only

    def __call__(self):
        return dict(list(model(self.seed, self.steps).items())[: self.only])


def build_process_group(trainers, rollouts):
    metadata = [worker.call("execute", "prepare") for worker in trainers + rollouts]
    engine = CheckpointEngineRegistry.get(CONFIG.backend)
    topology = engine.build_topology(len(trainers), len(rollouts), metadata)
    for workers, arguments in zip((trainers, rollouts), topology, strict=True):
        assert {len(values) for values in arguments.values()} == {len(workers)}
        for i, worker in enumerate(workers):
            own = {name: values[i] for name, values in arguments.items()}
            worker.call("execute", "init_process_group", **own)


def update(trainers, rollouts, weights):
    build_process_group(trainers, rollouts)
    for rollout in rollouts:
        rollout.start("receive")
    for trainer in trainers:
        trainer.call("send", weights)
    expected = [describe(*pair) for pair in weights().items()]
    for rollout in rollouts:
        is_right = rollout.result() == expected
        assert is_right
    for worker in trainers + rollouts:
        worker.call("execute", "finalize")


def every_rank_sends_a_share_and_later_updates_are_deltas(job):
    trainers, rollouts = job.trainers(3), [job.remote(), job.remote()]
    size = bytes_of(model(1))
    update(trainers, rollouts, Weights(1))
    assert all(trainer.call("counted", "sent_bytes") > size / 4 for trainer in trainers)
    before = [rollout.call("counted", "received_bytes") for rollout in rollouts]
    update(trainers, rollouts, Weights(1, steps=1))
    update(trainers, rollouts, Weights(1, steps=1))
    for rollout, earlier in zip(rollouts, before, strict=True):
        assert rollout.call("counted", "received_bytes") - earlier < size / 8


def replicas_come_and_go_and_the_tensors_change(job):
    trainers, first = job.trainers(3), job.remote()
    update(trainers, [first], Weights(1))
    second = job.remote()
    update(trainers, [first, second], Weights(1, steps=1))
    first.kill()
    # Fewer than there are ranks.
    update(trainers, [second], Weights(2, only=2))
    update(trainers, [second], Weights(3))


def rollouts_follow_a_trainer_that_was_replaced(job):
    trainers, rollouts = job.trainers(2), [job.remote()]
    update(trainers, rollouts, Weights(1))
    trainers[0].kill()
    update([job.remote(is_master=True), trainers[1]], rollouts, Weights(2))
    update(job.trainers(1), rollouts, Weights(3))


def an_update_that_a_rank_missed_times_out_and_the_next_is_right(job):
    trainers, rollout = job.trainers(2), job.remote(timeout=0.3, log="error")
    build_process_group(trainers, [rollout])
    trainers[0].call("send", Weights(1))
    with pytest.raises(plait.PendingError):
        rollout.call("receive")
    rollout.call("be_patient")
    update(trainers, [rollout], Weights(2))


def ranks_that_were_given_different_tensors_are_an_error(job):
    trainers, rollout = job.trainers(2), job.remote()
    build_process_group(trainers, [rollout])
    trainers[0].call("send", Weights(1, only=4))
    trainers[1].call("send", Weights(1, only=3))
    with pytest.raises(plait.InvalidError, match="different tensors"):
        rollout.call("receive")


def a_call_in_the_wrong_role_is_an_error(job):
    [trainer], rollout = job.trainers(1), job.remote()
    build_process_group([trainer], [rollout])
    with pytest.raises(plait.InvalidError, match="for a trainer"):
        rollout.call("send", Weights(1))
    with pytest.raises(plait.InvalidError, match="for a rollout worker"):
        trainer.call("receive")
    for worker in (trainer, rollout):
        worker.call("execute", "close")


if __name__ == "__main__":
    for line in sys.stdin:
        failure = None
        try:
            with Job() as job:
                globals()[line.strip()](job)
        except BaseException:
            failure = traceback.format_exc()
        print(json.dumps(failure), flush=True)
