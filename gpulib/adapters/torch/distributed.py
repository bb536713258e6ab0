"""`torch.distributed`: Gloo takes the device's tensors, and NCCL is refused."""

from functools import wraps
from types import ModuleType
from typing import Any

import torch

from gpulib.adapters.refusals import refuse
from gpulib.adapters.torch import operations, unwritten
from gpulib.adapters.torch.storage import HOST_KERNEL, Twins


def _all_reduce(tensors: list[torch.Tensor], *args: Any, **kwargs: Any) -> tuple[Any, Any]:
    """Gloo's other collectives copy to the host themselves. This one would call CUDA's runtime."""
    for tensor in tensors:
        unwritten.note_use(tensor, "was read by `all_reduce`")
        unwritten.note_write(tensor)
    operator = torch.ops.c10d.allreduce_.default
    _, work = operator.redispatch(HOST_KERNEL, Twins().on_host(tensors), *args, **kwargs)
    if work is not None:
        work.wait()  # a twin does not keep its memory alive
    return tensors, work


def adapt(distributed: ModuleType) -> None:
    new_group = distributed._new_process_group_helper

    @wraps(new_group)
    def refusing_nccl(size: int, rank: int, ranks: Any, backend: str, *args: Any, **kw: Any) -> Any:
        if "nccl" in distributed.BackendConfig(backend).get_device_backend_map().values():
            refuse("NCCL", 'Run this on a GPU, or pass backend="gloo".')
        return new_group(size, rank, ranks, backend, *args, **kw)

    vars(distributed)["_new_process_group_helper"] = refusing_nccl
    operations.register("c10d::allreduce_", "CUDA", _all_reduce)
