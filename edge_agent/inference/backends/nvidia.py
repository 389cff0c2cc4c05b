"""What the GPU backends know of the NVIDIA driver, and what they tell the user about it."""

import ctypes
import os
import platform

NO_GPU = "no NVIDIA GPU was found; check the driver with nvidia-smi, or use the cpu backend"
CHECK_DRIVER = "update the NVIDIA driver and check the GPU's free memory, or use the cpu backend"


def gpu_name() -> str | None:
    """The first GPU's, from the driver."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    failed = (
        driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0) or driver.cuDeviceGetName(name, 256, device)
    )
    return None if failed else name.value.decode()


def may_be_a_jetson() -> bool:
    """A Jetson takes its GPU libraries from JetPack: those on PyPI are absent or don't work there."""
    return platform.machine() == "aarch64"


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
