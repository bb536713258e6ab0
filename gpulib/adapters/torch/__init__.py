"""A real "cuda" device in PyTorch, whose memory is the emulator's.

Its tensors are plain tensors on `cuda:0`, in C++ too, so PyTorch applies its own rules to them, as
for autocast and autograd. Their addresses are the emulator's, which only a kernel can follow. So
an operation runs on twins: tensors on the CPU over the same bytes.

Start at `operations.py`. `device.cpp` is the part that PyTorch takes only from C++.
"""

import warnings

import torch

from gpulib.adapters.hooks import after_import
from gpulib.adapters.torch import allocator, cuda, distributed, glue, operations


def adapt() -> None:
    glue.load()
    torch.ops.gpulib.take_over()
    allocator.adapt()
    with warnings.catch_warnings(action="ignore"):  # that a kernel is replaced
        operations.adapt()
        after_import("torch.distributed.distributed_c10d", distributed.adapt)
    cuda.adapt()
