"""The CUDA runtime."""

from cupy._device import CUDARuntimeError as CUDARuntimeError, Device


def getDevice() -> int:
    return Device().id
