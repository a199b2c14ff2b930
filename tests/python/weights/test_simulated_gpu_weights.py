"""Weights in GPU memory, on the simulated driver."""

import ctypes as c
import threading

import dlpack_producer as dlpack
import numpy as np
import pytest
from members import Members, make_model, step, take
from pairs import PATIENCE_S, run_alone

import plait

pytestmark = pytest.mark.usefixtures("kernels")

# More than a workspace takes at once, and tensors that end inside a slab.
SHAPES = {"large": (9_000_001,), "small": (77,), "tied": (70_000,)}


class OnGpu(dlpack.Producer):
    def __init__(self, cuda, values):
        self.cuda, self.address, self.like = cuda, c.c_uint64(), values
        assert cuda.cuMemAlloc_v2(c.byref(self.address), c.c_size_t(values.nbytes)) == 0
        super().__init__(self.address.value, values.size, dlpack.CUDA, bits=16)
        self.write(values)

    def write(self, values):
        pointer, size = c.c_void_p(values.ctypes.data), c.c_size_t(values.nbytes)
        assert self.cuda.cuMemcpyHtoD_v2(self.address, pointer, size) == 0

    def read(self):
        values = np.empty_like(self.like)
        pointer, size = c.c_void_p(values.ctypes.data), c.c_size_t(values.nbytes)
        assert self.cuda.cuMemcpyDtoH_v2(pointer, self.address, size) == 0
        return values


def open_gpu():
    cuda, context = c.CDLL("libcuda.so.1"), c.c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == 0
    return cuda


def pass_versions_between_gpus():
    cuda, model = open_gpu(), make_model(shapes=SHAPES)
    trained = {name: OnGpu(cuda, values) for name, values in model.items()}
    served = {name: OnGpu(cuda, values * 0) for name, values in model.items()}
    served["copy"], on_host = OnGpu(cuda, model["tied"] * 0), np.zeros(5, "u2")
    with Members() as members:
        publisher, subscriber = members.publisher(), members.subscriber(served | {"host": on_host})
        for version, share in enumerate([0, 0.01, 1, 0.01]):
            step(model, version, share)
            for name, values in model.items():
                trained[name].write(values)
            publisher.publish(trained | {"copy": trained["tied"], "host": model["small"][:5]})
            if version == 3:
                served["large"].write(served["large"].read()[::-1].copy())
            assert take(subscriber).is_delta == (share == 0.01)
            for name, values in (*model.items(), ("copy", model["tied"])):
                assert np.array_equal(served[name].read(), values)
            assert np.array_equal(on_host, model["small"][:5])


def test_versions_pass_whole_and_as_deltas_and_changed_tensors_are_mended(simulated_gpu_env):
    run_alone(pass_versions_between_gpus, simulated_gpu_env)


def publish_behind_queued_work():
    cuda, values, gate = open_gpu(), np.zeros(1000, "u2"), threading.Event()
    tensor, wait_at_gate = OnGpu(cuda, values), dlpack.Deleter(lambda _: gate.wait())
    with Members() as members:
        publisher, subscriber = members.publisher(), members.subscriber({"w": values})
        publisher.publish({"w": tensor})
        take(subscriber)
        assert cuda.cuLaunchHostFunc(None, wait_at_gate, None) == 0
        assert cuda.cuMemsetD8Async(tensor.address, 7, c.c_size_t(2000), None) == 0
        publishing = threading.Thread(target=publisher.publish, args=[{"w": tensor}])
        publishing.start()
        with pytest.raises(plait.PendingError):
            subscriber.wait(0.1)
        gate.set()
        subscriber.wait(PATIENCE_S).commit()
        publishing.join()
    assert (values == 0x0707).all()


def test_publishing_follows_the_work_on_the_tensors_stream(simulated_gpu_env):
    run_alone(publish_behind_queued_work, simulated_gpu_env)
