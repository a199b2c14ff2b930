"""Lends any address through DLPack, as a framework would, and counts the loans still out."""

import ctypes as c

CPU, CUDA, CUDA_HOST, OPENCL = 1, 2, 3, 4
READ_ONLY, COPIED = 1, 2
Deleter = c.CFUNCTYPE(None, c.c_void_p)


class Tensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("dimensions", c.c_int32),
        ("type", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class Versioned(c.Structure):
    _fields_ = (
        ("version", c.c_uint32 * 2),
        ("context", c.c_void_p),
        ("deleter", Deleter),
        ("flags", c.c_uint64),
        ("tensor", Tensor),
    )


new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(
    ("PyCapsule_New", c.pythonapi)
)


class Producer:
    def __init__(self, address, size, device=CPU, bits=8, flags=0, major=1, offset=0):
        self.loans, self.device = 0, (device, 0)
        tensor = Tensor(address, self.device, 1, 1, bits, 1, (c.c_int64 * 1)(size), None, offset)
        self.managed = Versioned((major, 0), None, Deleter(self.take_back), flags, tensor)

    def take_back(self, _):
        self.loans -= 1

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, max_version, copy, stream=None):
        self.loans += 1
        return new_capsule(c.addressof(self.managed), b"dltensor_versioned", None)
