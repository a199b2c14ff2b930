"""A Plait agent and NVIDIA's NIXL load each other's metadata, then read, write and notify."""

import importlib
import importlib.util
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import pytest

PATIENCE_S = 40
BLOCK = 4096
BLOCKS = 1500  # more than may be in flight, and longer than one request
SIZE = BLOCK * BLOCKS


class Nixl:
    """Calls the methods of nixl_puppet.Puppet."""

    def __init__(self, process, answers):
        self.process, self.answers = process, answers

    def __getattr__(self, method):
        def call(*arguments):
            pickle.dump((method, arguments), self.process.stdin)
            self.process.stdin.flush()
            answer = pickle.load(self.answers)
            if isinstance(answer, Exception):
                raise answer
            return answer

        return call


@pytest.fixture(scope="module")
def plait(build_dir):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(build_dir / "python")
        yield importlib.import_module("plait")


@pytest.fixture(scope="module", params=["tcp", "all"])
def nixl(request):
    if not importlib.util.find_spec("nixl"):
        pytest.skip("needs NVIDIA's nixl package: run tools/setup")
    reading, writing = os.pipe()
    command = [sys.executable, Path(__file__).with_name("nixl_puppet.py"), str(writing)]
    with pytest.MonkeyPatch.context() as patch, os.fdopen(reading, "rb") as answers:
        patch.setenv("UCX_NET_DEVICES", "lo")
        patch.setenv("UCX_TLS", request.param)
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[writing]) as process:
            os.close(writing)
            try:
                yield Nixl(process, answers)
            finally:
                process.kill()


@pytest.fixture
def agent(plait, nixl, source_dir):
    library = Path(os.environ.get("PLAIT_UCX_LIBRARY", source_dir / ".deps/ucx/lib/libucp.so.0"))
    if not library.exists():
        pytest.skip("needs UCX: run tools/setup")
    nixl.start("theirs")
    settings = {"backends": "tcp, ucx", "bind": "127.0.0.1:0", "ucx_library": str(library)}
    with plait.Agent("ours", **settings) as agent:
        yield agent


def shuffled():
    return random.Random(1).sample(range(BLOCKS), BLOCKS)


def gathered(contents, order):
    return b"".join(contents[block * BLOCK : (block + 1) * BLOCK] for block in order)


@pytest.mark.parametrize("order", [range(BLOCKS), shuffled()], ids=["whole", "shuffled"])
def test_plait_reads_writes_and_notifies(agent, nixl, order):
    theirs, ours = random.randbytes(SIZE), bytearray(SIZE)
    nixl.register(theirs)
    pool = agent.register(ours, ucx=True)
    peer = agent.connect(nixl.metadata())
    (remote,) = peer.regions()
    assert (peer.name, peer.rails()) == ("theirs", [])

    read = agent.read(pool[:], remote.blocks(list(order), BLOCK), notify=b"read\0")
    read.wait(PATIENCE_S)
    assert read.info().backend == "ucx"
    assert ours == gathered(theirs, order)
    assert nixl.notifications() == {"ours": [b"read\0"]}

    ours[:] = random.randbytes(SIZE)
    agent.write(pool.blocks(list(order), BLOCK), remote[:], notify=b"written")
    assert nixl.notifications() == {"ours": [b"written"]}
    assert nixl.contents(0) == gathered(ours, order)

    message = random.randbytes(200_000)
    peer.notify(message).wait(PATIENCE_S)
    assert nixl.notifications() == {"ours": [message]}


def test_nixl_reads_writes_and_notifies(agent, nixl):
    theirs, ours = random.randbytes(SIZE), bytearray(SIZE)
    nixl.register(theirs)
    closed_to_ucx = agent.register(bytearray(BLOCK))
    pool = agent.register(ours, "pool", ucx=True)
    assert nixl.load(agent.nixl_metadata()) == b"ours"
    arrivals = agent.notifications(PATIENCE_S)
    order = shuffled()

    pieces = [(at * BLOCK, pool.address + i * BLOCK, BLOCK) for i, at in enumerate(order)]
    nixl.transfer("WRITE", "ours", pieces, b"written")
    assert next(arrivals) == ("theirs", b"written")
    assert ours == gathered(theirs, order)

    ours[:] = random.randbytes(SIZE)
    nixl.transfer("READ", "ours", [(0, pool.address, SIZE)], b"read")
    assert next(arrivals) == ("theirs", b"read")
    assert nixl.contents(0) == ours

    message = random.randbytes(200_000)
    nixl.notify("ours", message)
    assert next(arrivals) == ("theirs", message)

    with pytest.raises(RuntimeError, match="NOT_FOUND"):
        nixl.transfer("READ", "ours", [(0, closed_to_ucx.address, BLOCK)], b"")


def test_each_can_add_regions_while_both_are_connected(agent, nixl):
    nixl.register(b"first")
    early = agent.register(bytearray(5), ucx=True)
    peer = agent.connect(nixl.metadata())
    nixl.load(agent.nixl_metadata())
    agent.read(early[:], peer.regions()[0][:]).wait(PATIENCE_S)

    ours = bytearray(5)
    late = agent.register(ours, ucx=True)
    nixl.load(agent.nixl_metadata())
    nixl.transfer("WRITE", "ours", [(0, late.address, 5)], b"")
    assert ours == b"first"

    (imported,) = peer.import_regions(nixl.register(b"later"))
    agent.read(late[:], imported[:]).wait(PATIENCE_S)
    assert ours == b"later"
    peer.refresh(nixl.metadata())
    assert len(peer.regions()) == 2


def test_nixl_takes_regions_in_any_order_and_registered_twice(agent, nixl):
    nixl.register(b"abcd")
    ours = memoryview(bytearray(4))
    regions = [agent.register(ours[at : at + 1], ucx=True) for at in (3, 0, 2, 0, 1)]
    nixl.load(agent.nixl_metadata())
    nixl.transfer("WRITE", "ours", [(at, regions[1].address + at, 1) for at in range(4)], b"")
    assert ours == b"abcd"


def test_mistakes_with_a_nixl_peer_are_named(plait, agent, nixl):
    partial = nixl.register(bytes(BLOCK))
    peer = agent.connect(nixl.metadata())
    (remote,) = peer.regions()
    with pytest.raises(plait.Error, match="outside"):
        remote.strided(offset=1, length=BLOCK, stride=0, count=1)
    with pytest.raises(plait.Error, match="without the option `ucx`"):
        agent.write(agent.register(bytearray(BLOCK))[:], remote[:])
    with pytest.raises(plait.Error, match="where to fetch"):
        peer.refresh()
    with pytest.raises(plait.Error, match="partial"):
        agent.connect(partial)
    with pytest.raises(plait.Error, match="damaged"):
        agent.connect(nixl.metadata()[:-1])
    with plait.Agent(bind="127.0.0.1:0") as plain, pytest.raises(plait.Error, match="add ucx"):
        plain.connect(nixl.metadata())

    pool = agent.register(bytearray(BLOCK), ucx=True)
    nixl.start("theirs")
    peer.refresh(nixl.metadata())
    with pytest.raises(plait.StaleError):
        agent.write(pool[:], remote[:])
