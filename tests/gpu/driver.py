"""Just enough of CUDA and DLPack, through ctypes, to play a framework on the emulator or on a real driver."""

import ctypes
import math
import struct

import numpy as np

from tensord import _core

cuda = ctypes.CDLL("libcuda.so.1")
address_t, size_t = ctypes.c_uint64, ctypes.c_size_t


class DriverError(Exception):
    pass


def call(function, *arguments):
    if result := getattr(cuda, function)(*arguments):
        raise DriverError(f"{function} gave CUDA error {result}")


def made_by(function, *arguments, kind=ctypes.c_void_p):
    made = kind()
    call(function, ctypes.byref(made), *arguments)
    return made


class Framework:
    """A block in which a device's primary context is current."""

    def __init__(self, ordinal=0):
        self.ordinal = ordinal

    def __enter__(self):
        call("cuInit", 0)
        call("cuCtxPushCurrent_v2", made_by("cuDevicePrimaryCtxRetain", self.ordinal))

    def __exit__(self, *_):
        made_by("cuCtxPopCurrent_v2")
        call("cuDevicePrimaryCtxRelease_v2", self.ordinal)


class Consumed:
    """What a framework makes of a tensor's `__dlpack__`. It calls the deleter when it goes."""

    def __init__(self, tensor, **options):
        capsule = tensor.__dlpack__(stream=1, max_version=(1, 0), **options)
        self._owner, self.address, device_type, _, self.shape, _ = _core.from_dlpack(capsule)
        assert device_type == 2
        self._dtype = tensor.dtype

    def read(self):
        values = np.empty(self.shape, self._dtype)
        call("cuMemcpyDtoH_v2", ctypes.c_void_p(values.ctypes.data), address_t(self.address), size_t(values.nbytes))
        return values

    def write(self, values):
        call("cuMemcpyHtoD_v2", address_t(self.address), ctypes.c_void_p(values.ctypes.data), size_t(values.nbytes))
        call("cuCtxSynchronize")

    def unprotect(self, mapped_bytes):
        """Asks the driver for the right to write a view that starts its allocation, which no framework does."""
        read_and_write_on_device_0 = struct.pack("IiI", 1, 0, 3)
        call("cuMemSetAccess", address_t(self.address), size_t(mapped_bytes), read_and_write_on_device_0, size_t(1))

    def read_later(self):
        """Queues a read on a stream of its own. Returns a function that gives the values, without the view."""
        dtype, size = self._dtype, math.prod(self.shape) * np.dtype(self._dtype).itemsize
        stream, pinned = made_by("cuStreamCreate", 1), made_by("cuMemHostAlloc", size_t(size), 0)
        call("cuMemcpyDtoHAsync_v2", pinned, address_t(self.address), size_t(size), stream)

        def result():
            call("cuCtxSynchronize")
            values = np.frombuffer(ctypes.string_at(pinned, size), dtype)
            call("cuStreamDestroy_v2", stream)
            call("cuMemFreeHost", pinned)
            return values

        return result


class Produced:
    """A framework's own int32 tensor on a device, in the oldest kind of DLPack. It is a context manager."""

    def __init__(self, values, ordinal=0):
        self._shape, self._device = values.shape, (2, ordinal)
        self._address = made_by("cuMemAlloc_v2", size_t(values.nbytes), kind=address_t)
        call("cuMemcpyHtoD_v2", self._address, ctypes.c_void_p(values.ctypes.data), size_t(values.nbytes))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        call("cuMemFree_v2", self._address)

    def __dlpack_device__(self):
        return self._device

    def __dlpack__(self, stream=None):
        return _core.to_dlpack(self, self._address.value, self._device, (0, 32), self._shape, False, 0)
