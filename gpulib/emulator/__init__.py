"""Runs PTX with NumPy, many threads at a time, and checks what hardware lets pass."""

from gpulib.emulator.device import Device
from gpulib.emulator.module import Module

__all__ = ["Device", "Module"]
