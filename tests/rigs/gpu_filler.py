"""Takes GPU memory on request, through the CUDA driver or PyTorch. Never managed memory: that can hang a GPU.

Each line of input is a size, and is answered with `taken` or `refused`. The error goes to standard error.
"""

import ctypes
import sys
import traceback


def through_the_driver():
    cuda, device, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_void_p()

    def call(function, *args):
        if status := function(*args):
            name = ctypes.c_char_p()
            cuda.cuGetErrorName(status, ctypes.byref(name))
            raise RuntimeError(f"{function.__name__} failed: {name.value.decode()}")

    call(cuda.cuInit, 0)
    call(cuda.cuDeviceGet, ctypes.byref(device), 0)
    call(cuda.cuDevicePrimaryCtxRetain, ctypes.byref(context), device)
    call(cuda.cuCtxSetCurrent, context)
    return lambda size: call(cuda.cuMemAlloc_v2, ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(size))


def through_pytorch():
    import torch

    tensors = []
    return lambda size: tensors.append(torch.empty(size, dtype=torch.uint8, device="cuda"))


if __name__ == "__main__":
    allocate = {"driver": through_the_driver, "pytorch": through_pytorch}[sys.argv[1]]()
    for line in sys.stdin:
        try:
            allocate(int(line))
        except RuntimeError:
            traceback.print_exc()
            print("refused", flush=True)
        else:
            print("taken", flush=True)
