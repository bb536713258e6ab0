"""PyTorch with a "cuda" device whose tensors live on the CPU, where the emulator reaches them.

PyTorch's own operations run on the CPU. `storage.py` keeps track of which tensors count as being
on the device, `mode.py` makes each operation act accordingly, and `cuda.py` serves `torch.cuda`.
"""

from gpulib.adapters.torch import cuda, mode, operators, storage


def adapt() -> None:
    storage.adapt()
    mode.adapt()
    operators.adapt()
    cuda.adapt()
