"""Joining lists, slicing regions by shape, and waiting for a region."""

import random
import threading

import numpy as np
import pytest
import torch
from pairs import PATIENCE_S
from torch.distributed.tensor import DTensor, Shard, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

import plait

DATA = random.Random(1).randbytes(4096)


def read(pair, remote):
    received = bytearray(remote.nbytes)
    pair.agent.read(pair.agent.register(received), remote).wait(PATIENCE_S)
    return bytes(received)


def test_every_kind_of_list_joins_in_order(pair):
    first, second = pair.offer(DATA), pair.offer(DATA[::-1])
    parts = [
        first[5:9],
        second.strided(offset=1, length=2, stride=7, count=3),
        plait.blocks([first, second], [3, 1], 16, offset=2, length=3, stride=5, count=2),
        first.blocks(range(8), 32).select([7, 0]),
        first[0:0],
        pair.offer(b""),
        second,
        first.array((64, 64), 1)[1:3, 4:8],
    ]
    expected = b"".join(read(pair, part) for part in parts)
    assert read(pair, plait.join(parts)) == expected
    assert read(pair, sum(parts[1:], parts[0])) == expected
    assert read(pair, plait.join(parts).select([1, 0])) == read(pair, parts[1] + parts[0])
    received = bytearray(len(expected))
    pair.agent.read(pair.agent.register(received), parts).wait(PATIENCE_S)
    assert received == expected


def test_a_joined_list_keeps_its_regions_and_their_rights(pair):
    joined = pair.agent.register(bytearray(b"ab"))[:] + pair.agent.register(b"cd")
    assert pair.bytes_of(joined) == b"abcd"
    with pytest.raises(plait.AccessError, match="read-only"):
        pair.agent.read(joined, pair.offer(b"wxyz"))


def test_what_cannot_be_joined_says_why(pair):
    local, remote = pair.agent.register(DATA), pair.offer(DATA)
    for mixed in ([local, remote], [local.blocks([], 4), remote]):
        with pytest.raises(plait.InvalidError, match="different agents or peers"):
            plait.join(mixed)
    with pytest.raises(plait.InvalidError, match="nothing"):
        plait.join([])
    with pytest.raises(TypeError, match="register it"):
        plait.join([local, DATA])
    with pytest.raises(TypeError, match="a list of parts"):
        plait.join(local)
    with pytest.raises(TypeError):
        local + 1
    with pytest.raises(plait.LimitError):
        plait.join([plait.blocks([local] * 1024, [0] * 1024, 1)] * 1025)


def random_index(rng, shape):
    def bound():
        return rng.choice([None, rng.randint(-9, 9)])

    keys = [
        rng.randrange(-size, size)
        if size and rng.random() < 0.3
        else slice(bound(), bound(), rng.choice([None, None, 2, -1, -3, 2**70]))
        for size in shape
    ]
    start = rng.randint(0, len(keys))
    keys[start : rng.randint(start, len(keys))] = [...]
    keys.insert(rng.randint(0, len(keys)), rng.choice([None, ...]))
    if keys.count(...) > 1:
        return tuple(keys[: keys.index(...)])
    return tuple(keys)


def test_slices_of_a_remote_array_are_numpys(pair):
    rng, whole = random.Random(2), np.frombuffer(DATA, np.uint16).reshape(8, 4, 8, 8)
    remote = pair.offer(DATA).array(whole.shape, whole.dtype)
    for _ in range(400):
        ours, numpys = remote, whole
        for _ in range(rng.randint(1, 2)):
            key = random_index(rng, numpys.shape)
            ours, numpys = ours[key], numpys[key]
            assert (ours.shape, ours.nbytes) == (numpys.shape, numpys.nbytes)
        assert read(pair, ours) == numpys.tobytes()


def test_columns_are_one_entry_however_many_rows_there_are(pair):
    matrix = torch.arange(1 << 20, dtype=torch.int32).view(-1, 16)
    columns = plait.join([pair.offer(matrix).array(matrix.shape, matrix.dtype)[:, 4:8]])
    assert read(pair, columns.select([0])) == matrix[:, 4:8].numpy().tobytes()


@pytest.mark.parametrize(
    "dtype", [2, np.int64(2), "bfloat16", torch.bfloat16, np.float16, np.dtype("int16")]
)
def test_a_dtype_is_taken_as_people_have_it(pair, dtype):
    assert pair.offer(DATA).array((-1, 4), dtype).shape == (512, 4)


def test_a_shape_that_is_not_the_regions_is_refused(pair):
    remote = pair.offer(DATA)
    assert read(pair, remote.array((2, 2), 4, offset=8)[:, 1]) == DATA[12:16] + DATA[20:24]
    for shape, dtype, words in [
        ((32, 32), 2, "2048 bytes, and the region has 4096"),
        ((-1, 3), 1, "4095 bytes"),
        ((-1, -1), 1, "negative"),
        (4096, "float9", "float9"),
        (4096, 0, "at least 1"),
    ]:
        with pytest.raises(plait.InvalidError, match=words):
            remote.array(shape, dtype)
    with pytest.raises(plait.RangeError, match="offset 1"):
        remote.array(4096, 1, offset=1)
    array = remote.array((64, 64), 1)
    for key in (64, -65, (0, 0, 0), (..., ...)):
        with pytest.raises(plait.RangeError):
            array[key]
    for key in ([0, 1], True, 1.0, torch.tensor([1])):
        with pytest.raises(TypeError, match="an index is"):
            array[key]


def test_a_region_is_waited_for_until_it_is_registered(pair):
    later = threading.Timer(0.05, pair.target.register, (DATA, "late"))
    later.start()
    assert read(pair, pair.peer.region("late", timeout=PATIENCE_S)) == DATA
    later.join()
    with pytest.raises(plait.NotFoundError, match=r"no region 'never' in 0\.5 s"):
        pair.peer.region("never", timeout=0.5)
    pair.target.close()
    with pytest.raises(plait.UnreachableError):
        pair.peer.region("never", timeout=0.05)


def test_a_dtensor_is_refused_with_the_ways_out(pair):
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        sharded = DTensor.from_local(torch.ones(4), init_device_mesh("cpu", (2,)), [Shard(0)])
        for use in (pair.agent.register, pair.peer.send):
            for tensor in (sharded, torch.nn.Parameter(sharded)):
                with pytest.raises(plait.InvalidError, match=r"\.to_local\(\).*plait\.Publisher"):
                    use(tensor)
        assert pair.agent.register(sharded.to_local()).nbytes == 16
    finally:
        torch.distributed.destroy_process_group()
