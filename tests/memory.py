"""A tensor in a device's memory that needs no framework: the driver allocates it, and DLPack describes it."""

import ctypes as c
import os

import numpy as np

capsule_pointer = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))


class DeviceTensor:
    """On the CPU its memory is NumPy's."""

    def __init__(self, values, device):
        self.host, self.on_gpu, self.streams = np.array(values), device != "cpu", []
        self.address = self.host.ctypes.data
        if self.on_gpu:
            self.driver = c.CDLL(os.environ.get("BRAZE_CUDA_DRIVER", "libcuda.so.1"))
            self.context, address = c.c_void_p(), c.c_void_p()
            assert self.driver.cuInit(0) == self.driver.cuDevicePrimaryCtxRetain(c.byref(self.context), 0) == 0
            self.call("cuMemAlloc_v2", c.addressof(address), max(self.host.nbytes, 1))
            self.address = address.value
            self.call("cuMemcpyHtoDAsync_v2", self.address, self.host.ctypes.data, self.host.nbytes, 0)

    def call(self, function, *arguments):
        assert self.driver.cuCtxPushCurrent_v2(self.context) == 0
        assert self.driver[function](*map(c.c_void_p, arguments)) == self.driver.cuStreamSynchronize(None) == 0
        assert self.driver.cuCtxPopCurrent_v2(c.byref(c.c_void_p())) == 0

    def numpy(self):
        """Waits for the default stream."""
        if self.on_gpu:
            self.call("cuMemcpyDtoHAsync_v2", self.host.ctypes.data, self.address, self.host.nbytes, 0)
        return self.host

    def __dlpack_device__(self):
        return (2 if self.on_gpu else 1, 0)

    def __dlpack__(self, stream=None):
        """NumPy's description, with the address and the device's type, which come first in it, replaced."""
        self.streams.append(stream)
        capsule = self.host.__dlpack__()
        (c.c_uint64 * 2).from_address(capsule_pointer(capsule, b"dltensor"))[:] = (
            self.address,
            self.__dlpack_device__()[0],
        )
        return capsule


class Described:
    """Host memory under any description, with the fields at the offsets that dlpack.h gives them."""

    FIELDS = {"major": (0, "u4"), "flags": (24, "u8"), "data": (32, "u8"), "code": (52, "u1"), "bits": (53, "u1")}
    FIELDS |= {"lanes": (54, "u2"), "shape": (56, "u8"), "strides": (64, "u8"), "byte_offset": (72, "u8")}

    def __init__(self, array, kind=1, **fields):
        self.array, self.kind, self.fields = array, kind, fields

    def __dlpack_device__(self):
        return (self.kind, 0)

    def __dlpack__(self, stream=None, max_version=None):
        assert stream is None and max_version[0] == 1
        capsule = self.array.__dlpack__(max_version=max_version)
        for name, value in self.fields.items():
            offset, dtype = self.FIELDS[name]
            encoded = np.array(value, dtype).tobytes()
            c.memmove(capsule_pointer(capsule, b"dltensor_versioned") + offset, encoded, len(encoded))
        return capsule
