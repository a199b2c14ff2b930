"""Choosing a backend, and asking what it can do. UCX is loaded only in processes of its own."""

import gc
import os
import weakref

import pytest
from manual import samples
from pairs import PATIENCE_S, Pair, run_alone

import plait


@pytest.fixture
def with_ucx(source_dir):
    library = source_dir / ".deps/ucx/lib/libucp.so.0"
    if not library.exists():
        pytest.skip("needs UCX: run tools/setup peers")
    return {**os.environ, "PLAIT_UCX_LIBRARY": str(library), "UCX_TLS": "tcp"}


def test_tcp_keeps_every_promise():
    assert plait.backend_info("tcp") == plait.BackendInfo(
        plait.__version__, cuda=True, protects=True, failover=True, nixl=False
    )


def test_a_backend_that_is_missing_says_what_is_absent(pair):
    local, remote = pair.agent.register(bytearray(8)), pair.offer(bytearray(8))
    with pytest.raises(plait.InvalidError, match="rdma"):
        pair.agent.write(local, remote, backend="rdma")
    with pytest.raises(plait.Error, match="ucx"):
        pair.agent.write(local, remote, backend="ucx")
    with pytest.raises(plait.InvalidError, match="`backends`"):
        pair.agent.register(bytearray(8), ucx=True)
    with pytest.raises(plait.Error, match="rdma"):
        plait.backend_info("rdma")


def force_each_backend_on_a_peer_from_nixls_metadata():
    ucx = plait.backend_info("ucx")
    assert (ucx.version[:2], ucx.nixl, ucx.protects, ucx.failover) == ("1.", True, False, False)
    with Pair(backends=["tcp", "ucx"]) as pair:
        memory = bytearray(3)
        pair.target.register(memory, "open", ucx=True)
        pair.target.register(b"abc", "constant", ucx=True)
        pair.target.register(memory, "closed")
        peer = pair.agent.connect(pair.target.nixl_metadata())
        for backend, used, text in ((None, "tcp", b"one"), ("ucx", "ucx", b"two")):
            local = pair.agent.register(text, ucx=True)
            transfer = pair.agent.write(local, peer.region("open"), notify=text, backend=backend)
            transfer.wait(PATIENCE_S)
            assert (transfer.info().backend, memory) == (used, text)
            assert next(pair.target.notifications(PATIENCE_S)) == ("initiator", text)
        with_empty = [pair.agent.register(b"", ucx=True), pair.agent.register(b"six", ucx=True)]
        pair.agent.write(with_empty, peer.region("open"), backend="ucx").wait(PATIENCE_S)
        assert memory == b"six"
        with pytest.raises(plait.Error, match="ucx"):
            pair.agent.write(local, peer.region("closed"), backend="ucx")
        with pytest.raises(plait.AccessError):
            pair.agent.write(local, peer.region("constant"), backend="ucx").wait(PATIENCE_S)


def test_a_forced_backend_is_used_and_reported(with_ucx):
    run_alone(force_each_backend_on_a_peer_from_nixls_metadata, with_ucx)


def run_the_manuals_sample():
    with plait.Agent("prefill", backends="ucx") as other:
        other.register(bytearray(b"x" * 4096), ucx=True)
        [sample], tensor = samples("python", "ucx.md"), bytearray(4096)
        exec(sample, {"plait": plait, "tensor": tensor, "their_blob": other.nixl_metadata()})
        assert tensor == b"x" * 4096
        assert next(other.notifications(PATIENCE_S)) == ("decode", b"done")


def test_the_manuals_sample_runs(with_ucx):
    run_alone(run_the_manuals_sample, with_ucx | {"PLAIT_BIND": "127.0.0.1:0"})


def drop_a_region_that_is_open_to_ucx_and_exit_amid_transfers():
    class Memory(bytearray):
        pass

    pair, memory = Pair(backends="ucx,tcp", log="off"), Memory(8 << 20)
    (remote,) = pair.peer.import_regions(pair.target.register(memory, ucx=True).export())
    watch = weakref.ref(memory)
    del memory
    gc.collect()
    local = pair.agent.register(b"x" * remote.nbytes, ucx=True)
    pair.agent.write(local, remote, backend="ucx").wait(PATIENCE_S)
    assert watch() == b"x" * remote.nbytes
    return pair, [pair.agent.write(local, remote, backend="ucx") for _ in range(20)]


def test_memory_open_to_ucx_is_never_let_go_by_accident(with_ucx):
    run_alone(drop_a_region_that_is_open_to_ucx_and_exit_amid_transfers, with_ucx)


def reply_and_send_through_ucx_alone():
    with Pair(backends=["ucx"]) as pair:
        pair.peer.notify("hello").wait(PATIENCE_S)
        with pytest.raises(plait.InvalidError, match="no return address"):
            next(pair.target.notifications(PATIENCE_S)).reply("hi")
        with pytest.raises(plait.InvalidError, match="ucx cannot carry"):
            pair.peer.send(b"abc").wait(PATIENCE_S)
        assert list(pair.target.notifications(0)) == []


def test_ucx_says_that_it_carries_no_replies_and_no_offers(with_ucx):
    run_alone(reply_and_send_through_ucx_alone, with_ucx)
