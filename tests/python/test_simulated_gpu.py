"""GPU memory and streams from Python, on the simulated driver."""

import ctypes as c
import os
import threading

import dlpack_producer as dlpack
import pytest
from pairs import PATIENCE_S, Pair, run_alone

import plait

SIZE = 1 << 20


class Stream:
    def __init__(self, handle):
        self.__cuda_stream__ = lambda: (0, handle.value)


def open_gpu():
    cuda = c.CDLL("libcuda.so.1")
    context, stream, address = c.c_void_p(), c.c_void_p(), c.c_uint64()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == cuda.cuStreamCreate(c.byref(stream), 1) == 0
    assert cuda.cuMemAlloc_v2(c.byref(address), c.c_size_t(SIZE)) == 0
    return cuda, stream, address


def send_gpu_memory_after_a_stream():
    cuda, stream, address = open_gpu()
    producer = dlpack.Producer(address.value, SIZE, dlpack.CUDA)
    with Pair() as pair:
        region, data = pair.agent.register(producer), os.urandom(SIZE)
        assert region.device == 0
        pair.agent.read(region, pair.offer(data)).wait()
        assert pair.bytes_of(region.blocks([9, 2], 256)) == data[2304:2560] + data[512:768]
        with pytest.raises(plait.InvalidError, match="not on a GPU"):
            region.blocks(producer, 1)

        gate, received = threading.Event(), bytearray(SIZE)
        wait_at_gate = dlpack.Deleter(lambda _: gate.wait())
        assert cuda.cuLaunchHostFunc(stream, wait_at_gate, None) == 0
        assert cuda.cuMemsetD8Async(address, 7, c.c_size_t(SIZE), stream) == 0
        transfer = pair.agent.write(region, pair.offer(received), stream=Stream(stream))
        with pytest.raises(plait.PendingError):
            transfer.wait(0.05)
        gate.set()
        transfer.wait()
        assert received == b"\7" * SIZE
        assert "copy-engine" in transfer.info().local_path
    assert producer.loans == 0


def test_gpu_memory_moves_after_the_work_on_a_stream(simulated_gpu_env):
    run_alone(send_gpu_memory_after_a_stream, simulated_gpu_env)


def offer_gpu_memory_after_a_stream():
    cuda, stream, address = open_gpu()
    array = dlpack.Producer(address.value, SIZE, dlpack.CUDA)
    array.dtype, array.shape, array.cuda_stream = "uint8", (SIZE,), stream.value
    with Pair() as pair:
        pair.agent.register(array).close()
        gate = threading.Event()
        wait_at_gate = dlpack.Deleter(lambda _: gate.wait())
        assert cuda.cuLaunchHostFunc(stream, wait_at_gate, None) == 0
        assert cuda.cuMemsetD8Async(address, 7, c.c_size_t(SIZE), stream) == 0
        pair.peer.send(array, stream=array).cancel()
        sends = [pair.peer.send(array, stream=array), pair.peer.send(b"next")]
        with pytest.raises(plait.PendingError, match="no tensor"):
            pair.target.receive(0.1)
        gate.set()
        assert [bytes(pair.target.receive(PATIENCE_S).array) for _ in sends] == [
            b"\7" * SIZE,
            b"next",
        ]
    assert array.loans == 0


def test_gpu_memory_is_sent_after_its_stream_and_keeps_its_turn(simulated_gpu_env):
    run_alone(offer_gpu_memory_after_a_stream, simulated_gpu_env)
