"""A driver with a cluster of its own, which runs each scenario that standard input names."""

import gc
import json
import os
import signal
import sys
import time
import traceback
from pathlib import Path

import pytest
import ray
import torch
from manual import samples
from ray.exceptions import GetTimeoutError, RayDirectTransportError, RayTaskError
from ray.experimental import set_target_for_ref, wait_tensor_freed
from ray.experimental.rdt.util import get_tensor_transport_manager

from bench.ray.cluster import cluster
from plait.integrations.ray import register

PATIENCE_S = 120
register()
register()


def state(seed):
    torch.manual_seed(seed)
    matrix = torch.randn(1500, 1000)
    return {
        "large": matrix,
        "bf16": matrix.bfloat16(),
        "columns": matrix[:, 100:200],
        "parameter": torch.nn.Parameter(matrix[0].clone()),
        "nested": [matrix[1, 1], matrix[:0], matrix > 0],
        "step": seed,
    }


def is_state(got, seed):
    torch.testing.assert_close(got, state(seed), rtol=0, atol=0)
    return True


def counted(field):
    rows = get_tensor_transport_manager("PLAIT").agent.counters()
    return {row.rail: getattr(row, field) for row in rows if not row.served}


@ray.remote
class Worker:
    @ray.method(tensor_transport="plait")
    def give(self, function, *arguments):
        return function(self, *arguments)

    def run(self, function, *arguments):
        return function(self, *arguments)


def run(actor, function, *arguments):
    return ray.get(actor.run.remote(function, *arguments), timeout=PATIENCE_S)


def give_state(actor, seed):
    return actor.give.remote(lambda _: state(seed))


def tensors_cross_every_rail(source, near, far):
    reference = source.give.remote(lambda _: torch.arange(8 << 20).mul_(0x1E3779B97F4A7C15))
    expected = int(torch.arange(8 << 20).mul_(0x1E3779B97F4A7C15).sum())
    assert run(far, lambda _, tensor: int(tensor.sum()), reference) == expected
    received = run(far, lambda _: counted("received_bytes"))
    assert received[None] == 64 << 20
    assert received["eth1"] and received["eth2"]


def every_kind_of_tensor_reaches_several_actors_and_the_driver(source, near, far):
    for seed in range(3):
        reference = give_state(source, seed)
        for actor in (near, far, far, source):
            assert run(actor, lambda _, got, seed: is_state(got, seed), reference, seed)
        assert is_state(ray.get(reference), seed)
    assert run(far, lambda _, got: got, source.give.remote(lambda _: "no tensor")) == "no tensor"


def what_is_put_is_fetched_into_the_callers_buffer(source, near, far):
    def fetch(_, references):
        buffer = torch.zeros(1000)
        set_target_for_ref(references[0], [buffer])
        assert ray.get(references[0]).data_ptr() == buffer.data_ptr()
        return buffer.tolist()

    put = run(source, lambda _: [ray.put(torch.arange(1000.0), _tensor_transport="plait")])
    assert run(far, fetch, put) == list(range(1000))


def a_tensor_that_was_received_is_its_holders_alone(source, near, far):
    def keep(self, got):
        self.kept = got["large"][5:]

    run(near, keep, give_state(source, 10))
    for seed in (11, 12):
        assert run(near, lambda _, got, seed: is_state(got, seed), give_state(source, seed), seed)
    assert run(near, lambda self: self.kept.equal(state(10)["large"][5:]))


def memory_is_taken_back_with_the_last_reference(source, near, far):
    def make(self):
        self.tensor = torch.ones(1000)
        return self.tensor

    def fetch(_, metadata):
        get_tensor_transport_manager("PLAIT").recv_multiple_tensors("gone", metadata, None)

    reference = source.give.remote(make)
    assert run(far, lambda _, tensor: float(tensor.sum()), reference) == 1000
    manager = ray._private.worker.global_worker.rdt_manager
    metadata = manager.get_rdt_metadata(reference.hex()).tensor_transport_meta
    run(far, fetch, metadata)
    del reference
    gc.collect()
    run(source, lambda self: wait_tensor_freed(self.tensor, PATIENCE_S))
    with pytest.raises(RayTaskError, match="StaleError"):
        run(far, fetch, metadata)


def a_tensor_with_no_memory_is_an_error_of_its_task(source, near, far):
    with pytest.raises(RayTaskError, match="neither host nor CUDA"):
        ray.get(source.give.remote(lambda _: torch.empty(3, device="meta")))


def a_fetch_that_timed_out_writes_nothing_later(source, near, far):
    pid, buffer = run(source, lambda _: os.getpid()), torch.zeros(1000)
    reference = source.give.remote(lambda _: torch.ones(1000))
    ray.wait([reference])
    set_target_for_ref(reference, [buffer])
    os.kill(pid, signal.SIGSTOP)
    try:
        while "stopped" not in Path(f"/proc/{pid}/status").read_text():
            time.sleep(0.01)
        with pytest.raises(GetTimeoutError):
            ray.get(reference, timeout=0.3)
    finally:
        os.kill(pid, signal.SIGCONT)
    assert ray.get(source.give.remote(lambda _: torch.ones(1000))).all()
    assert not buffer.any()


def the_manuals_sample_runs(source, near, far):
    [sample] = [text for text in samples("python", "integrations.md") if "tensor_transport" in text]
    exec(sample, {"__name__": "__main__"})


def a_dead_source_fails_the_task_and_spares_its_receiver(source, near, far):
    reference = give_state(near, 1)
    ray.wait([reference])
    pid = run(near, lambda _: os.getpid())
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(RayDirectTransportError, match="UnreachableError"):
        run(far, lambda _, got: None, reference)
    assert run(far, lambda _, got: is_state(got, 2), give_state(source, 2))


def main():
    answers, sys.stdout = sys.stdout, sys.stderr  # Ray prints there too
    with cluster(*sys.argv[1:]):
        actors = [Worker.options(resources={host: 1}).remote() for host in "aab"]
        for line in sys.stdin:
            try:
                globals()[line.strip()](*actors)
                print(json.dumps(None), file=answers, flush=True)
            except (Exception, pytest.fail.Exception):
                print(json.dumps(traceback.format_exc()), file=answers, flush=True)


if __name__ == "__main__":
    main()
