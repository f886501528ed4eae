"""A process that writes to a tensor on a GPU: `python -m gpu.writer ADDRESS NAME WAY`.

It writes to a copy, which must work, and prints what comes of the same write to a view. That may break its context.
"""

import ctypes
import struct
import sys

import tensord
from gpu.driver import Consumed, DriverError, Framework, address_t, call, made_by, size_t

SIZE_BYTES = 4096
ZEROS = bytes(SIZE_BYTES)


def zeros_on_the_device():
    address = made_by("cuMemAlloc_v2", size_t(SIZE_BYTES), kind=address_t)
    upload(address)
    return address


def upload(to):
    call("cuMemcpyHtoD_v2", to, ZEROS, size_t(SIZE_BYTES))


def queued_upload(to):
    pinned = made_by("cuMemHostAlloc", size_t(SIZE_BYTES), 0)
    ctypes.memset(pinned, 0, SIZE_BYTES)
    call("cuMemcpyHtoDAsync_v2", to, pinned, size_t(SIZE_BYTES), made_by("cuStreamCreate", 1))


def duplicate(to):
    call("cuMemcpyDtoD_v2", to, zeros_on_the_device(), size_t(SIZE_BYTES))


def memset(to):
    call("cuMemsetD8_v2", to, 0, size_t(SIZE_BYTES))


def kernel(to):
    """Only the emulator has this kernel. On hardware, gpu.pytorch runs one of PyTorch's."""
    function = made_by("cuModuleGetFunction", made_by("cuModuleLoadData", b""), b"planted_copy")
    parameters = (ctypes.c_char_p * 1)(struct.pack("QQQ", to.value, zeros_on_the_device().value, 0))
    call("cuLaunchKernel", function, 1, 1, 1, SIZE_BYTES // 16, 1, 1, 0, made_by("cuStreamCreate", 1), parameters, None)


def main(address, name, way):
    write = {function.__name__: function for function in (upload, queued_upload, duplicate, memset, kernel)}[way]
    with Framework():
        x = tensord.connect(address).get(name)
        own, view = Consumed(x, copy=True), Consumed(x)
        write(address_t(own.address))
        call("cuCtxSynchronize")
        assert own.read().tobytes().startswith(ZEROS)
        try:
            write(address_t(view.address))
            call("cuCtxSynchronize")
            print("written")
        except DriverError as error:
            print(f"refused: {error}")
        del own, view


if __name__ == "__main__":
    main(*sys.argv[1:])
